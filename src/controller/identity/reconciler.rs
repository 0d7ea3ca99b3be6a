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
    new_ca::{Evidence, NotYet, Wanted},
    pod_roots::PodRoots,
    rotation::{Credentials, Next, Rotation, SETTLING, pod_key},
    secret::SecretRef,
    serving::{self, CertificateSettings},
    trust::Ca,
};
use crate::{
    controller::Controller,
    core::{
        api::Roots,
        catalog::{Catalog, Name},
        model::printable,
    },
    kube::{ApiError, Store, WEBHOOKS},
};

const INTERVAL: Duration = Duration::from_secs(5);
/// Until the replica is ready.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);
/// How often the same complaint is logged, and the pods that a rotation waits for.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
/// A kubelet has brought a changed annotation into its pod's file within this time.
const KUBELET_DELAY: Duration = Duration::from_secs(2 * 60);
const MAX_NAMED_PODS: usize = 50;

pub struct RotationSettings {
    /// Without it, each replica has a keyring of its own, in memory.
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
    /// What has been logged lately.
    said: Vec<(String, Instant)>,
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
        said: Vec::new(),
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
                reconciler.complain(&error);
            }
            tokio::time::sleep(FIRST_INTERVAL).await;
            if controller.trust.roots().is_some()
                || reconciler.started.elapsed() > REMINDER_INTERVAL
            {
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
        let evidence = Evidence {
            rotation: None,
            catalog: catalog.as_deref(),
            started: self.started,
        };

        let rotation = keyring.serving.as_ref();
        let wanted = self
            .certificate
            .wanted(
                api,
                Evidence {
                    rotation,
                    ..evidence
                },
            )
            .await;
        self.step(Ca::Serving, &mut keyring.serving, wanted, evidence.catalog);
        if let Some(mesh_ca) = mesh_ca {
            let rotation = keyring.mesh.as_ref();
            let wanted = mesh_ca
                .wanted(
                    api,
                    Evidence {
                        rotation,
                        ..evidence
                    },
                )
                .await;
            self.step(Ca::Mesh, &mut keyring.mesh, wanted, evidence.catalog);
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

    /// Takes one CA towards what its Secret says. If that cannot be used, the CA stays as it is.
    fn step(
        &mut self,
        ca: Ca,
        rotation: &mut Option<Rotation>,
        wanted: Result<Wanted>,
        catalog: Option<&Catalog>,
    ) {
        let now = SystemTime::now();
        let is_known = |wanted: &Credentials| {
            rotation
                .iter()
                .flat_map(Rotation::credentials)
                .any(|known| known == wanted)
        };
        let checked = wanted.and_then(|wanted| {
            if !is_known(&wanted.credentials) {
                self.check(ca, &wanted.credentials)?;
            }
            Ok(wanted)
        });
        match (checked, &mut *rotation) {
            (Err(error), _) => self.complain(&error),
            (Ok(wanted), None) => *rotation = Some(Rotation::new(wanted.credentials)),
            (Ok(wanted), Some(rotation)) if self.cannot_wait(ca, rotation, &wanted) => {
                rotation.activate(wanted.credentials, now);
            }
            (Ok(wanted), Some(rotation)) => {
                // A pod that misses the controller's next root is cut off for good.
                let timeout = if ca == Ca::Mesh {
                    self.settings.timeout
                } else {
                    Duration::MAX
                };
                rotation.aim_at(wanted.credentials, timeout, now);
            }
        }
        let Some(rotation) = rotation else { return };
        let mesh_ca = self.controller.mesh_ca.as_ref().filter(|_| ca == Ca::Mesh);
        rotation.maintain(
            mesh_ca.map_or(Duration::ZERO, |mesh_ca| mesh_ca.settings.lifetime),
            now,
        );
        let roots = rotation.roots();
        let awaited = match (&mut rotation.next, catalog) {
            (Some(next), Some(catalog)) => self.awaited(ca, next, catalog, &roots),
            (Some(_), None) => None,
            (None, _) => Some(0),
        };
        if let Some(count) = awaited {
            self.controller.metrics.set_awaited_pods(ca.as_str(), count);
        }
        rotation.advance(awaited.unwrap_or(usize::MAX), now);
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

    /// Whether the active credentials are of no use to running pods. They may have expired. Or an
    /// earlier release, which keeps no keyring, has made the CA that the pods trust.
    fn cannot_wait(&self, ca: Ca, rotation: &Rotation, wanted: &Wanted) -> bool {
        if rotation.active == wanted.credentials {
            return false;
        }
        let is_known = rotation
            .credentials()
            .any(|known| known.own_ca == wanted.credentials.own_ca);
        let was_replaced = wanted.is_of_first_release && !is_known && self.held.is_none();
        was_replaced || self.check(ca, &rotation.active).is_err()
    }

    /// Adds this replica's acknowledgements, and returns how many pods are still awaited. `None`
    /// while that is not known.
    fn awaited(
        &mut self,
        ca: Ca,
        next: &mut Next,
        catalog: &Catalog,
        roots: &str,
    ) -> Option<usize> {
        let key = |name: &Name| pod_key(&name.to_string());
        next.acknowledge(
            self.controller
                .trust
                .holders_of(ca, &next.credentials.roots)
                .iter()
                .map(key),
        );
        let names = catalog
            .workloads()
            .filter(|workload| ca.is_used_by(workload))
            .map(|workload| &workload.name);
        let mut awaited: Vec<_> = names
            .filter(|name| !next.acknowledged.contains(&key(name)))
            .cloned()
            .collect();
        let is_settled = next.since.elapsed().is_ok_and(|waited| waited > SETTLING);
        let mut advice = "They have not been connected";
        if ca == Ca::Serving {
            // Until then, a replica may still inject a pod with the old roots.
            let is_due = is_settled && self.published.as_deref() == Some(roots);
            let sweep = is_due.then(|| self.pod_roots.spread(roots)).flatten()?;
            if sweep.missed.is_empty() {
                return Some(if sweep.ended.elapsed() < KUBELET_DELAY {
                    awaited.len()
                } else {
                    0
                });
            }
            awaited = sweep.missed;
            advice = "Recreate them by then";
        }
        awaited.sort();
        if !awaited.is_empty() && is_settled {
            let named: Vec<_> = awaited
                .iter()
                .take(MAX_NAMED_PODS)
                .map(ToString::to_string)
                .collect();
            let text = format!(
                "the next {} CA takes over by {}, and {} pods do not trust it yet. {advice}: {}",
                ca.as_str(),
                humantime::format_rfc3339_seconds(next.deadline),
                awaited.len(),
                named.join(" "),
            );
            if self.is_news(&text) {
                warn!("{}", printable(&text));
            }
        }
        Some(awaited.len())
    }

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
            Err(error) => self.complain(&error),
        }
        if let Some((mesh_ca, rotation)) = mesh {
            mesh_ca.put_in_force(rotation);
        }
        let server = &serving.active.certified;
        if self.served.as_ref() != Some(server) {
            self.certificate.serve(self.controller, server)?;
            self.served = Some(server.clone());
        }
        let has_changed = trust
            .roots()
            .is_some_and(|earlier| earlier.controller != roots.controller);
        if has_changed && serving.next.is_none() {
            self.pod_roots.spread(&roots.controller);
        }
        trust.publish(roots);
        Ok(())
    }

    fn complain(&mut self, error: &anyhow::Error) {
        let has_lost_race = error.downcast_ref().and_then(ApiError::status) == Some(409);
        if has_lost_race {
            return;
        }
        let is_fault = !error.is::<NotYet>();
        self.controller
            .metrics
            .certificate_errors
            .inc_by(is_fault.into());
        let text = printable(&format!("{error:#}"));
        match (self.is_news(&text), is_fault) {
            (true, true) => error!("{text}"),
            (true, false) => info!("{text}"),
            (false, _) => {}
        }
    }

    /// Whether `text` has not been logged lately.
    fn is_news(&mut self, text: &str) -> bool {
        self.said
            .retain(|(_, when)| when.elapsed() < REMINDER_INTERVAL);
        let is_news = self.said.iter().all(|(said, _)| said != text);
        self.said
            .extend(is_news.then(|| (text.to_owned(), Instant::now())));
        is_news
    }
}
