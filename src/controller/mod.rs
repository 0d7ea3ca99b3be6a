//! The controller: the admission webhook, and discovery and certificates for sidecars.
//!
//! Replicas share nothing but their Secrets, so any number can run. One is elected to write status.

mod admission;
mod discovery;
mod guard_writer;
mod identity;
mod inventory;
mod metrics;
mod reminders;
mod server;
mod status;
pub mod webhook_check;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use arc_swap::ArcSwapOption;
use discovery::{PodWatch, access_feed::PodSignals, fanout::Fanout, locality, network};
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
use reminders::Reminders;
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
/// The most token reviews at once, so that strangers cannot make the controller flood the API
/// server.
const MAX_REVIEWS: usize = 64;
/// The most callers that may wait for a token review. The port's other connections are left to the
/// API server.
const MAX_UNREVIEWED: usize = server::MAX_CALLERS / 2;

/// The settings of `portwise controller`.
pub struct ControllerConfig {
    pub port: u16,
    pub health_port: u16,
    pub access: Access,
    pub certificate: CertificateSettings,
    /// Without a CA for the mesh, pods get no mutual TLS.
    pub mesh_ca: Option<MeshCaSettings>,
    pub rotation: RotationSettings,
    /// The ranges of pods and Services, if the operator has given them.
    pub cluster_ranges: Vec<IpNet>,
    pub injection: inject::InjectorConfig,
    /// The Lease that elects the replica that writes status.
    pub lease: Name,
    /// Whether the controller's role lets it annotate running pods.
    pub may_patch_pods: bool,
}

/// The state of one replica.
struct Controller {
    api: Api,
    injection: inject::InjectorConfig,
    may_patch_pods: bool,
    discovery: Discovery,
    inventory: Inventory,
    network: ArcSwapOption<Network>,
    fanout: Fanout,
    pod_signals: PodSignals,
    mesh_ca: Option<MeshCa>,
    /// Accepts TLS with the serving certificate. `None` until there is one.
    acceptor: ArcSwapOption<TlsAcceptor>,
    trust: Trust,
    /// One permit for each session.
    sidecars: Arc<Semaphore>,
    /// One permit for each caller whose token has yet to be checked.
    unreviewed: Semaphore,
    reviews: Semaphore,
    locality_lookups: Semaphore,
    /// The pods that the log has lately named as too old.
    outdated_sidecars: Mutex<Reminders>,
    metrics: Metrics,
}

/// Runs the controller. It ends only with a failure at the start.
pub async fn run(settings: ControllerConfig) -> Result<()> {
    let discovery = Discovery::default();
    let pod_watch = match settings.mesh_ca {
        Some(_) => PodWatch::On,
        None => PodWatch::Off,
    };
    let controller = Arc::new(Controller {
        api: Api::connect(&settings.access).await?,
        injection: settings.injection,
        may_patch_pods: settings.may_patch_pods,
        metrics: Metrics::new(&discovery.health),
        discovery,
        inventory: Inventory::new(),
        network: ArcSwapOption::empty(),
        fanout: Fanout::new(pod_watch),
        pod_signals: PodSignals::default(),
        mesh_ca: settings.mesh_ca.map(MeshCa::new),
        acceptor: ArcSwapOption::empty(),
        trust: Trust::default(),
        sidecars: Arc::new(Semaphore::new(room_for_sidecars())),
        unreviewed: Semaphore::new(MAX_UNREVIEWED),
        reviews: Semaphore::new(MAX_REVIEWS),
        locality_lookups: Semaphore::new(locality::MAX_LOOKUPS),
        outdated_sidecars: Mutex::default(),
    });
    server::listen(&controller, settings.port)?;
    server::listen_for_health(&controller, settings.health_port)?;
    let following = follow_cluster(
        controller.clone(),
        settings.access,
        settings.cluster_ranges,
        settings.lease,
    );
    tokio::select! {
        ended = following => ended,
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

/// Watches the cluster on a thread of its own, and runs all that follows from its changes.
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
