//! The controller: the admission webhook, and discovery and certificates for sidecars.
//!
//! Replicas share nothing but their Secrets, so any number can run. One is elected to write status.

mod admission;
mod discovery;
mod guard_writer;
mod identity;
mod inventory;
mod metrics;
mod server;
mod status;
pub mod webhook_check;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use arc_swap::ArcSwapOption;
use discovery::{PodWatch, access::PodSignals, fanout::Fanout, locality, network};
use guard_writer::GuardWriter;
use identity::{mesh_ca::MeshCa, reconciler, trust::Trust};
pub use identity::{
    mesh_ca::MeshCaSettings,
    reconciler::RotationSettings,
    secret::{SecretOwner, SecretRef},
    serving::CertificateSettings,
};
use inventory::Inventory;
use ipnet::IpNet;
use metrics::Metrics;
use status::StatusWriter;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::{
    core::{
        api::Network,
        catalog::{Change, Name},
    },
    inject,
    io::{discovery::Discovery, net},
    kube::{self, Access, Api, discovery::WatchScope},
};

const MAX_SIDECARS: usize = 10_000;
/// Token reviews at once. Strangers cannot make the controller flood the API server.
const MAX_REVIEWS: usize = 64;
/// Callers that wait for theirs. The rest of the port's places are left to the API server.
const MAX_UNREVIEWED: usize = server::MAX_CALLERS / 2;

/// The settings of `portwise controller`.
pub struct Settings {
    pub port: u16,
    pub health_port: u16,
    pub access: Access,
    pub certificate: CertificateSettings,
    /// Without it, pods get no mutual TLS.
    pub mesh_ca: Option<MeshCaSettings>,
    pub rotation: RotationSettings,
    /// Those of pods and Services, where the operator has given them.
    pub cluster_ranges: Vec<IpNet>,
    pub injection: inject::Settings,
    /// Elects the replica that writes status.
    pub lease: Name,
    /// Whether its role lets it annotate running pods.
    pub may_patch_pods: bool,
}

/// The state of one replica.
struct Controller {
    api: Api,
    injection: inject::Settings,
    may_patch_pods: bool,
    discovery: Discovery,
    inventory: Inventory,
    network: ArcSwapOption<Network>,
    fanout: Fanout,
    pod_signals: PodSignals,
    mesh_ca: Option<MeshCa>,
    /// It has the serving certificate.
    acceptor: ArcSwapOption<TlsAcceptor>,
    trust: Trust,
    /// One permit for each session.
    sidecars: Arc<Semaphore>,
    /// One for each caller whose token has yet to be checked.
    unreviewed: Semaphore,
    reviews: Semaphore,
    locality_lookups: Semaphore,
    metrics: Metrics,
}

/// Runs the controller. It ends only with a failure at the start.
pub async fn run(settings: Settings) -> Result<()> {
    let discovery = Discovery::default();
    let controller = Arc::new(Controller {
        api: Api::connect(&settings.access).await?,
        injection: settings.injection,
        may_patch_pods: settings.may_patch_pods,
        metrics: Metrics::new(&discovery.health),
        discovery,
        inventory: Inventory::new(),
        network: ArcSwapOption::empty(),
        fanout: Fanout::new(if settings.mesh_ca.is_some() {
            PodWatch::On
        } else {
            PodWatch::Off
        }),
        pod_signals: PodSignals::default(),
        mesh_ca: settings.mesh_ca.map(MeshCa::new),
        acceptor: ArcSwapOption::empty(),
        trust: Trust::default(),
        sidecars: Arc::new(Semaphore::new(room_for_sidecars())),
        unreviewed: Semaphore::new(MAX_UNREVIEWED),
        reviews: Semaphore::new(MAX_REVIEWS),
        locality_lookups: Semaphore::new(locality::MAX_LOOKUPS),
    });
    server::listen(&controller, settings.port)?;
    server::listen_for_health(&controller, settings.health_port)?;
    tokio::select! {
        ended = follow_cluster(controller.clone(), settings.access, settings.cluster_ranges, settings.lease) => ended,
        never = reconciler::run(&controller, &settings.certificate, &settings.rotation) => never,
    }
}

/// How many sessions the limit on open files allows.
fn room_for_sidecars() -> usize {
    let descriptors = net::raise_descriptor_limit();
    let room = descriptors
        .saturating_sub(2 * server::MAX_CALLERS)
        .max(descriptors / 4);
    room.min(MAX_SIDECARS)
}

async fn follow_cluster(
    controller: Arc<Controller>,
    access: Access,
    ranges: Vec<IpNet>,
    lease: Name,
) -> Result<()> {
    // A replica that is denied access stays unready, and is ready as soon as its role counts.
    let scope = WatchScope {
        namespaces: BTreeSet::new(),
        has_pods: controller.mesh_ca.is_some(),
        denial_timeout: None,
    };
    let follow = async move |api| {
        let Controller {
            discovery,
            fanout,
            pod_signals,
            ..
        } = &*controller;
        let status = StatusWriter::new(&api, discovery, lease);
        let guards = GuardWriter::new(&api, discovery, &controller.inventory);
        let writes_guards = scope.has_pods && controller.may_patch_pods;
        let changed = |change: &Change| {
            let Some(catalog) = discovery.catalog() else {
                return;
            };
            pod_signals.publish(&catalog, change);
            fanout.publish(discovery, change);
            status.changed(&catalog, change);
            if writes_guards {
                guards.changed(&catalog, change);
            }
        };
        tokio::select! {
            denial = kube::discovery::follow(&api, &scope, discovery, &changed) => denial,
            never = controller.inventory.follow(&api) => never,
            never = status.run() => never,
            never = guards.run(), if writes_guards => never,
            never = network::reconcile_forever(&controller, &ranges), if scope.has_pods => never,
        }
    };
    kube::discovery::on_own_thread(access, follow).await
}
