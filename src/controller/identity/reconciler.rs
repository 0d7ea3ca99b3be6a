//! Keeps the keyring in step with the two CAs' Secrets, and puts it in force.
//!
//! Every replica does so. A write names the version that it has read, so of two that race one
//! fails, and then reads what the other has written.

use std::{
    future,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::{
    authority::CertifiedKey,
    keyring::{Keyring, StoredKeyring},
    new_ca::{Evidence, NoNewCa},
    pod_roots::PodRoots,
    rotation::{Credentials, Next, Rotation, SETTLING, pod_key},
    secret::SecretRef,
    serving::{self, CertificateSettings},
    trust::Ca,
};
use crate::{
    controller::{Controller, reminders::Reminders},
    core::{
        api::Roots,
        catalog::{Catalog, Name},
        model::printable,
    },
    kube::{ApiError, Store, WEBHOOKS},
};

const INTERVAL: Duration = Duration::from_secs(5);
/// The interval until the replica is ready, or [`STARTUP`] is over.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);
const STARTUP: Duration = Duration::from_secs(60);
/// A kubelet has brought a changed annotation into its pod's file within this time.
const KUBELET_DELAY: Duration = Duration::from_secs(2 * 60);
const MAX_NAMED_PODS: usize = 50;

pub struct RotationSettings {
    /// Without this Secret, each replica has a keyring of its own, in memory.
    pub keyring: Option<SecretRef>,
    /// How long the mesh's next CA waits for pods that do not acknowledge it.
    pub timeout: Duration,
}

struct Reconciler<'a> {
    controller: &'a Controller,
    certificate: &'a CertificateSettings,
    settings: &'a RotationSettings,
    pod_roots: &'a PodRoots,
    started: Instant,
    /// The keyring as it last was. `None` before the first has been stored.
    held: Option<Keyring>,
    served: Option<CertifiedKey>,
    /// The roots that the API server is known to have been given.
    published: Option<String>,
    reminders: Reminders,
}

pub async fn run(
    controller: &Controller,
    certificate: &CertificateSettings,
    settings: &RotationSettings,
) -> ! {
    let pod_roots = PodRoots::new();
    let mut reconciler = Reconciler {
        pod_roots: &pod_roots,
        controller,
        certificate,
        settings,
        started: Instant::now(),
        held: None,
        served: None,
        published: None,
        reminders: Reminders::default(),
    };
    // While the webhook's configuration lacks the CA, no pod is injected.
    let webhooks = Store::new();
    let mut edits = webhooks.subscribe();
    let watch = async {
        let Some(name) = &certificate.webhook_configuration else {
            return future::pending().await;
        };
        webhooks
            .follow(
                &controller.api,
                WEBHOOKS.of(None).having("metadata.name", name),
                |_| Some(()),
            )
            .await
    };
    let reconcile = async {
        loop {
            if let Err(error) = reconciler.reconcile().await {
                reconciler.report(&error);
            }
            tokio::time::sleep(FIRST_INTERVAL).await;
            if controller.trust.roots().is_some() || reconciler.started.elapsed() > STARTUP {
                let _ = timeout(INTERVAL.min(certificate.lifetime / 8), edits.changed()).await;
            }
        }
    };
    tokio::select! {
        never = watch => never,
        never = pod_roots.run(&controller.api) => never,
        never = reconcile => never,
    }
}

impl Reconciler<'_> {
    async fn reconcile(&mut self) -> Result<()> {
        let Controller {
            api,
            mesh_ca,
            discovery,
            ..
        } = self.controller;
        let stored = match &self.settings.keyring {
            Some(place) => Some(StoredKeyring::read(api, place).await?),
            None => None,
        };
        // If the Secret has been emptied or deleted, what was in it goes back.
        let found = stored.as_ref().and_then(|stored| stored.keyring.clone());
        let mut keyring = found.or_else(|| self.held.clone()).unwrap_or_default();
        let catalog = discovery.catalog();
        let catalog = catalog.as_deref();

        let evidence = self.evidence(&keyring.serving, catalog);
        let wanted = self.certificate.wanted(api, evidence).await;
        self.step(Ca::Serving, &mut keyring.serving, wanted, catalog);
        if let Some(mesh_ca) = mesh_ca {
            let evidence = self.evidence(&keyring.mesh, catalog);
            let wanted = mesh_ca.wanted(api, evidence).await;
            self.step(Ca::Mesh, &mut keyring.mesh, wanted, catalog);
        }
        if keyring == Keyring::default() {
            return Ok(());
        }
        if let Some(stored) = stored {
            stored.write(api, &keyring).await?;
        }
        self.held = Some(keyring.clone());
        self.put_in_force(&keyring).await
    }

    fn evidence<'e>(
        &self,
        rotation: &'e Option<Rotation>,
        catalog: Option<&'e Catalog>,
    ) -> Evidence<'e> {
        Evidence {
            rotation: rotation.as_ref(),
            catalog,
            started: self.started,
        }
    }

    /// Takes one CA towards what its Secret says. If that cannot be used, the CA stays as it is.
    fn step(
        &mut self,
        ca: Ca,
        rotation: &mut Option<Rotation>,
        wanted: Result<Credentials>,
        catalog: Option<&Catalog>,
    ) {
        let now = SystemTime::now();
        let aimed = match wanted {
            Ok(wanted) => self.aim(ca, rotation, wanted, now),
            Err(error) => Err(error),
        };
        if let Err(error) = aimed {
            self.report(&error);
        }
        let Some(rotation) = rotation else { return };
        let leaf_lifetime = match &self.controller.mesh_ca {
            Some(mesh_ca) if ca == Ca::Mesh => mesh_ca.settings.lifetime,
            _ => Duration::ZERO,
        };
        rotation.maintain(leaf_lifetime, now);
        let roots = rotation.roots();
        let awaited = match (&mut rotation.next, catalog) {
            (Some(next), Some(catalog)) => self.count_awaited(ca, next, catalog, &roots),
            (Some(_), None) => None,
            (None, _) => Some(0),
        };
        if let Some(count) = awaited {
            self.controller.metrics.set_awaited_pods(ca.as_str(), count);
        }
        rotation.advance(awaited.unwrap_or(usize::MAX), now);
    }

    /// Makes `wanted` the goal of a rotation. Credentials that are new are checked first.
    fn aim(
        &self,
        ca: Ca,
        rotation: &mut Option<Rotation>,
        wanted: Credentials,
        now: SystemTime,
    ) -> Result<()> {
        let Some(rotation) = rotation else {
            self.check(ca, &wanted)?;
            *rotation = Some(Rotation::new(wanted));
            return Ok(());
        };
        if !rotation.credentials().any(|known| *known == wanted) {
            self.check(ca, &wanted)?;
        }
        // Credentials that have expired are of no use to running pods, so nothing waits for those.
        if rotation.active != wanted && self.check(ca, &rotation.active).is_err() {
            rotation.activate(wanted, now);
            return Ok(());
        }
        let timeout = match ca {
            Ca::Mesh => self.settings.timeout,
            // A pod that misses the controller's next root is cut off for good.
            Ca::Serving => Duration::MAX,
        };
        rotation.aim_at(wanted, timeout, now);
        Ok(())
    }

    fn check(&self, ca: Ca, credentials: &Credentials) -> Result<()> {
        match &self.controller.mesh_ca {
            Some(mesh_ca) if ca == Ca::Mesh => mesh_ca
                .check(credentials)
                .context(mesh_ca.settings.secret.clone()),
            _ => self
                .certificate
                .check(credentials)
                .context(self.certificate.secret.clone()),
        }
    }

    /// Adds this replica's acknowledgements, and returns how many pods are still awaited. `None`
    /// while that is not known.
    fn count_awaited(
        &mut self,
        ca: Ca,
        next: &mut Next,
        catalog: &Catalog,
        roots: &str,
    ) -> Option<usize> {
        let key = |name: &Name| pod_key(&name.to_string());
        let holders = self
            .controller
            .trust
            .holders_of(ca, &next.credentials.roots);
        next.acknowledge(holders.iter().map(key));
        let unacknowledged: Vec<_> = catalog
            .workloads()
            .filter(|pod| ca.is_used_by(pod) && !next.acknowledged.contains(&key(&pod.name)))
            .map(|pod| pod.name.clone())
            .collect();
        let is_settled = next.since.elapsed().unwrap_or_default() > SETTLING;
        if ca == Ca::Mesh {
            let count = unacknowledged.len();
            if is_settled {
                self.name_awaited(ca, next, unacknowledged, "They have not been connected");
            }
            return Some(count);
        }

        // Until then, a replica may still inject a pod with the old roots.
        if !is_settled || self.published.as_deref() != Some(roots) {
            return None;
        }
        let sweep = self.pod_roots.spread(roots)?;
        if !sweep.missed.is_empty() {
            let count = sweep.missed.len();
            self.name_awaited(ca, next, sweep.missed, "Recreate them by then");
            return Some(count);
        }
        // A pod that is not connected finds the roots in its file, once its kubelet has written
        // that.
        if sweep.ended.elapsed() >= KUBELET_DELAY {
            return Some(0);
        }
        Some(unacknowledged.len())
    }

    /// Logs the pods that a rotation waits for, if there are any.
    fn name_awaited(&mut self, ca: Ca, next: &Next, mut pods: Vec<Name>, advice: &str) {
        if pods.is_empty() {
            return;
        }
        pods.sort();
        let named: Vec<_> = pods
            .iter()
            .take(MAX_NAMED_PODS)
            .map(ToString::to_string)
            .collect();
        let message = format!(
            "the next {} CA takes over by {}, and {} pods do not trust it yet. {advice}: {}",
            ca.as_str(),
            humantime::format_rfc3339_seconds(next.deadline),
            pods.len(),
            named.join(" "),
        );
        self.reminders
            .log(&message, |text| warn!("{}", printable(text)));
    }

    /// Publishes the keyring's roots, and serves and signs with its active credentials.
    async fn put_in_force(&mut self, keyring: &Keyring) -> Result<()> {
        let Controller {
            api,
            mesh_ca,
            trust,
            ..
        } = self.controller;
        let Some(serving) = &keyring.serving else {
            return Ok(());
        };
        let mesh = match (mesh_ca, &keyring.mesh) {
            (Some(mesh_ca), Some(rotation)) => Some((mesh_ca, rotation)),
            (Some(_), None) => return Ok(()),
            (None, _) => None,
        };
        let roots = Roots {
            mesh: mesh.map(|(_, rotation)| rotation.roots()),
            controller: serving.roots(),
        };
        let publication = match &self.certificate.webhook_configuration {
            Some(name) => serving::publish(api, name, &roots.controller).await,
            None => Ok(()),
        };
        match publication {
            Ok(()) => self.published = Some(roots.controller.clone()),
            // A replica is not ready before the API server can trust it.
            Err(error) if self.published.is_none() => return Err(error),
            Err(error) => self.report(&error),
        }
        if let Some((mesh_ca, rotation)) = mesh {
            mesh_ca.put_in_force(rotation);
        }
        let server = &serving.active.certified;
        if self.served.as_ref() != Some(server) {
            self.certificate.serve(self.controller, server)?;
            self.served = Some(server.clone());
        }
        let has_changed =
            matches!(trust.roots(), Some(earlier) if earlier.controller != roots.controller);
        if has_changed && serving.next.is_none() {
            self.pod_roots.spread(&roots.controller);
        }
        trust.publish(roots);
        Ok(())
    }

    /// Logs and counts a failure, unless it is only a lost race with another replica.
    fn report(&mut self, error: &anyhow::Error) {
        let has_lost_race = error.downcast_ref().and_then(ApiError::status) == Some(409);
        if has_lost_race {
            return;
        }
        let message = printable(&format!("{error:#}"));
        if let Some(refusal) = error.downcast_ref::<NoNewCa>()
            && refusal.is_temporary()
        {
            self.reminders.log(&message, |text| info!("{text}"));
        } else {
            self.controller.metrics.certificate_errors.inc();
            self.reminders.log(&message, |text| error!("{text}"));
        }
    }
}
