//! Installs the rules of each pod that asks for them: when the plugin tells of it, or else once its
//! init container is seen to wait.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    io,
    os::fd::OwnedFd,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use tokio::{
    io::Interest,
    net::{UnixListener, UnixStream},
    sync::{Mutex, watch},
    task::{spawn_blocking, spawn_local},
    time::timeout,
};
use tracing::{info, warn};

use super::{netns::NodeNetwork, pods::Claim};
use crate::{
    cni::socket::{self, NewSandbox},
    core::{catalog::Name, model::printable},
    inject::nft,
    io::backoff::Backoff,
    kube::Objects,
};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// How far a pod's status may be behind its containers.
const STATUS_LAG: Duration = Duration::from_secs(5);
/// The plugin sends its message as soon as it has connected.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Redirector {
    claims: watch::Receiver<Objects<Claim>>,
    node: NodeNetwork,
    /// Held while rules are installed, so that the two ways never meet in one pod.
    turn: Mutex<()>,
}

impl Redirector {
    pub fn new(claims: watch::Receiver<Objects<Claim>>) -> Result<Self> {
        Ok(Self {
            claims,
            node: NodeNetwork::current()?,
            turn: Mutex::new(()),
        })
    }

    /// Answers the plugin's calls.
    pub async fn serve_plugin(self: &Rc<Self>) -> ! {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.accept_calls().await;
            warn!("cannot listen for the plugin, so injected pods start a little later: {error}");
            backoff.pause().await;
        }
    }

    /// Serves the pods that the plugin has not told of, or has told of too soon.
    pub async fn serve_waiting_pods(&self) -> ! {
        let mut claims = self.claims.clone();
        let mut served = HashSet::new();
        let mut failures = HashMap::new();
        loop {
            claims.mark_unchanged();
            let waiting = self.claims_where(|claim| claim.waiting_container.is_some());
            let waiting: HashMap<_, _> = waiting
                .into_iter()
                .filter_map(|(name, claim)| Some((claim.waiting_container.clone()?, (name, claim))))
                .collect();
            served.retain(|container| waiting.contains_key(container));
            failures.retain(|container, _| waiting.contains_key(container));
            for (container, (name, claim)) in waiting {
                if served.contains(&container) {
                    continue;
                }
                match self.serve_container(&container, &name, claim).await {
                    Ok(()) => _ = served.insert(container),
                    Err(error) => failures
                        .entry(container)
                        .or_insert_with(Failure::new)
                        .note(&name, &error),
                }
            }
            let _ = timeout(RETRY_INTERVAL, claims.changed()).await;
        }
    }

    async fn accept_calls(self: &Rc<Self>) -> io::Result<Infallible> {
        let listener = socket::listen()?;
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        loop {
            let (plugin, _) = listener.accept().await?;
            let this = Rc::clone(self);
            spawn_local(async move {
                if let Err(error) = this.answer(plugin).await {
                    warn!("{}", printable(&format!("{error:#}")));
                }
            });
        }
    }

    /// The plugin goes on once `plugin` is closed.
    async fn answer(&self, plugin: UnixStream) -> Result<()> {
        let message = plugin.async_io(Interest::READABLE, || NewSandbox::receive(&plugin));
        let message = timeout(MESSAGE_TIMEOUT, message)
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let sandbox = message.context("refused a call")?;
        let is_due = |claim: &Claim| claim.uid == sandbox.pod_uid && claim.is_first;
        let Some((name, claim)) = self.claims_where(is_due).pop() else {
            return Ok(());
        };
        let installed = self
            .install(sandbox.netns, &name, claim, "as its network was made")
            .await;
        installed.with_context(|| format!("cannot redirect pod {name}"))
    }

    async fn serve_container(&self, container: &str, name: &Name, claim: Claim) -> Result<()> {
        let node = self.node;
        let id = container.to_owned();
        let netns = spawn_blocking(move || node.find_container(&id)).await??;
        let netns =
            netns.context("no process of its container is to be seen, which needs hostPID")?;
        self.install(netns, name, claim, "while it waited").await
    }

    async fn install(&self, netns: OwnedFd, name: &Name, claim: Claim, when: &str) -> Result<()> {
        let rules = claim.rules.map_err(|cause| anyhow!(cause))?;
        let node = self.node;
        let install_once = move || {
            if nft::is_installed()? {
                Ok(None)
            } else {
                nft::install(&rules).map(Some)
            }
        };
        let _turn = self.turn.lock().await;
        if let Some(losses) = spawn_blocking(move || node.enter(netns, install_once)).await?? {
            info!("redirected pod {name} {when}");
            for loss in losses {
                warn!("pod {name}: {loss}");
            }
        }
        Ok(())
    }

    fn claims_where(&self, is_wanted: impl Fn(&Claim) -> bool) -> Vec<(Name, Claim)> {
        let claims = self.claims.borrow();
        let wanted = claims
            .iter()
            .flatten()
            .filter(|(_, claim)| is_wanted(claim));
        wanted
            .map(|(name, claim)| (name.clone(), claim.clone()))
            .collect()
    }
}

/// The failures to serve one container.
struct Failure {
    since: Instant,
    is_logged: bool,
}

impl Failure {
    fn new() -> Self {
        Self {
            since: Instant::now(),
            is_logged: false,
        }
    }

    /// Logs a failure that lasts, once. A container that has just ended still shows as running.
    fn note(&mut self, name: &Name, error: &anyhow::Error) {
        if !self.is_logged && self.since.elapsed() >= STATUS_LAG {
            self.is_logged = true;
            warn!(
                "cannot redirect pod {name}: {}",
                printable(&format!("{error:#}"))
            );
        }
    }
}
