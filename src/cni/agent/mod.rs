//! The agent, which runs on each node. It keeps the plugin chained, and installs the pods' rules.

mod conflist;
mod netns;
mod node;
mod pods;
mod redirector;

use std::{fs, rc::Rc, time::Duration};

use anyhow::{Result, anyhow};
pub use node::NodeFiles;
use redirector::Redirector;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::kube::{Access, Api, Collection, DAEMON_SETS, PODS, Store};

/// How often the node's files are looked at.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(1);
/// How long each of the two ways to learn of an uninstall may take.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(2);
/// A runtime that has read the chained configuration may call the plugin for this long.
const LAST_CALLS: Duration = Duration::from_secs(5);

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
    let AgentSettings {
        access,
        node,
        files,
        daemon_set,
        namespace,
    } = settings;
    let api = Api::connect(&access).await?;
    files.copy_plugin()?;
    let pods = Store::new();
    let redirector = Rc::new(Redirector::new(pods.subscribe())?);
    let owner = Owner {
        api: &api,
        collection: DAEMON_SETS
            .of(Some(&namespace))
            .having("metadata.name", &daemon_set),
        name: &daemon_set,
        live: Store::new(),
    };
    let until_stopped = async {
        stop.await;
        owner.is_deleted().await
    };
    let is_uninstalled = tokio::select! {
        is_deleted = until_stopped => is_deleted,
        never = owner.follow() => never,
        never = pods.follow(&api, PODS.of(None).having("spec.nodeName", &node), pods::read) => never,
        never = keep_chained(&files) => never,
        never = redirector.serve_plugin() => never,
        never = redirector.serve_waiting_pods() => never,
    };
    if !is_uninstalled {
        info!("stopping; the plugin stays, since the DaemonSet is not known to be deleted");
        return Ok(());
    }
    files.unchain()?;
    sleep(LAST_CALLS).await;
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

async fn keep_chained(files: &NodeFiles) -> ! {
    let mut last_complaint = None;
    loop {
        let complaint = files.chain().err().map(|error| format!("{error:#}"));
        if let Some(cause) = complaint.as_ref().filter(|_| complaint != last_complaint) {
            warn!("the plugin is not chained, so injected pods start a little later: {cause}");
        }
        last_complaint = complaint;
        sleep(RECONCILE_INTERVAL).await;
    }
}

/// The agent's own DaemonSet.
struct Owner<'a> {
    api: &'a Api,
    collection: Collection,
    name: &'a str,
    /// Empty once it is being deleted.
    live: Store<()>,
}

impl Owner<'_> {
    async fn follow(&self) -> ! {
        let is_live = |object: &Value| {
            object["metadata"]["deletionTimestamp"]
                .is_null()
                .then_some(())
        };
        self.live
            .follow(self.api, self.collection.clone(), is_live)
            .await
    }

    /// Tells an uninstall from a restart, an upgrade or a shutdown of the node.
    async fn is_deleted(&self) -> bool {
        match timeout(
            VERDICT_TIMEOUT,
            self.api.get_metadata(&self.collection, self.name),
        )
        .await
        {
            Ok(Ok(metadata)) => return metadata.deletion_timestamp.is_some(),
            Ok(Err(error)) if error.status() == Some(404) => return true,
            _ => {}
        }
        // An uninstall takes the right to ask away too, but a watch that is open goes on.
        let mut live = self.live.subscribe();
        let gone = live.wait_for(|live| live.as_ref().is_some_and(|live| live.is_empty()));
        timeout(VERDICT_TIMEOUT, gone).await.is_ok()
    }
}
