//! Follows the edits to the proxy's manifests.

use std::{sync::Arc, thread};

use anyhow::{Context, Result};
use tracing::{error, info, warn};

use super::LocalSource;
use crate::io::{discovery::Files, log::LogOnce};

/// As much as the main thread has, which is enough for the deepest YAML that can be allowed.
const STACK_SIZE: usize = 8 << 20;

impl LocalSource {
    /// Polls `files` on a thread of its own, for as long as this source is kept.
    pub fn follow_files(self: &Arc<Self>, mut files: Files) -> Result<()> {
        let source = Arc::downgrade(self);
        let poll = move || {
            let mut is_broken = false;
            let mut restless_files = LogOnce::default();
            loop {
                thread::sleep(Files::POLL);
                let Some(source) = source.upgrade() else {
                    return;
                };
                let metrics = &source.outbound.telemetry.metrics;
                let reloaded = files.reload();
                if let Some(outcome) = &reloaded {
                    is_broken = outcome.is_err();
                }
                let is_stale = is_broken || files.restless().is_some();
                metrics.manifests_stale.set(is_stale.into());
                match reloaded {
                    None => {}
                    Some(Ok(change)) => {
                        source.load_manifests(&change);
                        info!("manifests reloaded");
                    }
                    Some(Err(cause)) => {
                        error!("keeping the last good manifests: {cause:#}");
                        metrics.manifest_errors.inc();
                    }
                }
                if let Some(path) = files.restless() {
                    restless_files.log(format!("{path:?}"), |path| warn!("{path} keeps changing, so its edits are held back; replace it by a rename"));
                }
            }
        };
        let thread = thread::Builder::new()
            .name("manifests".into())
            .stack_size(STACK_SIZE)
            .spawn(poll);
        thread.map(drop).context("cannot watch the manifests")
    }
}
