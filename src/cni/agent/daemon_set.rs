//! Tells an uninstall from a restart, an upgrade or a shutdown of the node.

use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use crate::kube::{Api, Collection, DAEMON_SETS, Store};

/// How long each of the two ways to learn of a deletion may take.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// The DaemonSet that runs this agent.
pub struct OwnDaemonSet<'a> {
    api: &'a Api,
    collection: Collection,
    name: &'a str,
    /// Holds the DaemonSet until its deletion begins, and is empty from then on.
    live: Store<()>,
}

impl<'a> OwnDaemonSet<'a> {
    pub fn new(api: &'a Api, namespace: &str, name: &'a str) -> Self {
        Self {
            api,
            collection: DAEMON_SETS
                .of(Some(namespace))
                .having("metadata.name", name),
            name,
            live: Store::new(),
        }
    }

    /// Watches the DaemonSet, for [`Self::is_deleted`] to fall back on.
    pub async fn follow(&self) -> ! {
        let keep_if_live = |object: &Value| match object["metadata"]["deletionTimestamp"] {
            Value::Null => Some(()),
            _ => None,
        };
        self.live
            .follow(self.api, self.collection.clone(), keep_if_live)
            .await
    }

    /// Whether the DaemonSet is known to be deleted, or to be on its way out.
    pub async fn is_deleted(&self) -> bool {
        let request = self.api.get_metadata(&self.collection, self.name);
        match timeout(CHECK_TIMEOUT, request).await {
            Ok(Ok(metadata)) => return metadata.deletion_timestamp.is_some(),
            Ok(Err(error)) if error.status() == Some(404) => return true,
            _ => {}
        }
        // An uninstall takes away the right to ask too, but a watch that is open goes on.
        let mut live = self.live.subscribe();
        let gone = live.wait_for(|listed| matches!(listed, Some(objects) if objects.is_empty()));
        timeout(CHECK_TIMEOUT, gone).await.is_ok()
    }
}
