//! The agent, which runs on each node. It keeps the plugin chained, and installs the pods' rules.

mod conflist;
mod daemon_set;
mod netns;
mod node;
mod pods;
mod redirector;

use std::{fs, rc::Rc, time::Duration};

use anyhow::{Result, anyhow};
use daemon_set::OwnDaemonSet;
pub use node::NodeFiles;
use redirector::Redirector;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::{
    io::log::LogOnce,
    kube::{Access, Api, PODS, Store},
};

/// How often the node's files are checked.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(1);
/// A runtime that has read the chained configuration may call the plugin for this long.
const PLUGIN_GRACE_PERIOD: Duration = Duration::from_secs(5);

pub struct AgentSettings {
    pub access: Access,
    pub node: String,
    pub files: NodeFiles,
    /// The DaemonSet that runs this agent, and its namespace.
    pub daemon_set: String,
    pub namespace: String,
}

/// Runs until `stop`. The plugin is taken off the node only if the DaemonSet is gone by then.
pub async fn run(settings: AgentSettings, stop: impl Future<Output = ()>) -> Result<()> {
    let files = &settings.files;
    let api = Api::connect(&settings.access).await?;
    files.copy_plugin()?;
    let pods = Store::new();
    let pods_of_node = PODS.of(None).having("spec.nodeName", &settings.node);
    let redirector = Rc::new(Redirector::new(pods.subscribe())?);
    let daemon_set = OwnDaemonSet::new(&api, &settings.namespace, &settings.daemon_set);
    let until_stopped = async {
        stop.await;
        daemon_set.is_deleted().await
    };
    let is_uninstalled = tokio::select! {
        is_deleted = until_stopped => is_deleted,
        never = daemon_set.follow() => never,
        never = pods.follow(&api, pods_of_node, pods::read) => never,
        never = keep_chained(files) => never,
        never = redirector.serve_plugin() => never,
        never = redirector.serve_waiting_pods() => never,
    };
    if !is_uninstalled {
        info!("stopping; the plugin stays, since the DaemonSet is not known to be deleted");
        return Ok(());
    }
    uninstall(files).await
}

/// Takes the plugin out of the node's configuration, and then off the node.
async fn uninstall(files: &NodeFiles) -> Result<()> {
    files.unchain()?;
    sleep(PLUGIN_GRACE_PERIOD).await;
    // The network's plugin may have written back what it had read before.
    files.unchain()?;
    // CRI-O removes a pod's network with the configuration that has made it.
    let removed = if is_running("crio") {
        Err(anyhow!("CRI-O calls it when a running pod ends"))
    } else {
        files.remove_plugin()
    };
    match removed {
        Ok(()) => info!("the DaemonSet is deleted, so the plugin has been removed"),
        Err(error) => warn!("the plugin's file stays, where it does nothing: {error:#}"),
    }
    Ok(())
}

/// Whether the node has a process of this name.
fn is_running(program: &str) -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut names =
        processes.filter_map(|process| fs::read_to_string(process.path().join("comm")).ok());
    names.any(|name| name.trim_end() == program)
}

/// Chains the plugin again whenever the network's plugin rewrites its configuration. A failure is
/// logged once, until it changes.
async fn keep_chained(files: &NodeFiles) -> ! {
    let mut failures = LogOnce::default();
    loop {
        match files.chain() {
            Ok(_) => failures.reset(),
            Err(error) => failures.log(format!("{error:#}"), |cause| {
                warn!("the plugin is not chained, so injected pods start a little later: {cause}");
            }),
        }
        sleep(RECONCILE_INTERVAL).await;
    }
}
