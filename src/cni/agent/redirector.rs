//! Installs the rules of each pod that asks for them: when the plugin announces it, or else once its
//! init container is seen to wait.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    io,
    os::fd::OwnedFd,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{
    io::Interest,
    net::{UnixListener, UnixStream},
    sync::{Mutex, watch},
    task::{spawn_blocking, spawn_local},
    time::timeout,
};
use tracing::{info, warn};

use super::{netns::NodeNetwork, pods::RedirectRequest};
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
    requests: watch::Receiver<Objects<RedirectRequest>>,
    node: NodeNetwork,
    /// Held while rules are installed, so that the plugin's call and the watch never work on one
    /// pod at once.
    install_lock: Mutex<()>,
}

impl Redirector {
    pub fn new(requests: watch::Receiver<Objects<RedirectRequest>>) -> Result<Self> {
        Ok(Self {
            requests,
            node: NodeNetwork::current()?,
            install_lock: Mutex::new(()),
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

    /// Serves the pods that the plugin has not announced, or has announced too soon.
    pub async fn serve_waiting_pods(&self) -> ! {
        let mut requests = self.requests.clone();
        let mut served = HashSet::new();
        let mut failures = HashMap::new();
        loop {
            requests.mark_unchanged();
            let waiting = self.waiting_pods_by_container();
            served.retain(|container| waiting.contains_key(container));
            failures.retain(|container, _| waiting.contains_key(container));
            for (container, pod) in waiting {
                if served.contains(&container) {
                    continue;
                }
                match self.serve_container(&container, &pod).await {
                    Ok(()) => {
                        served.insert(container);
                    }
                    Err(error) => {
                        let failure = failures.entry(container).or_insert_with(Failure::new);
                        failure.log_if_lasting(&pod.name, &error);
                    }
                }
            }
            let _ = timeout(RETRY_INTERVAL, requests.changed()).await;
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

    /// Serves one call of the plugin, which goes on once `plugin` is closed.
    async fn answer(&self, plugin: UnixStream) -> Result<()> {
        let sandbox = receive_sandbox(&plugin).await.context("refused a call")?;
        let Some(pod) = self.pod_with_uid(&sandbox.pod_uid) else {
            return Ok(());
        };
        if !pod.request.is_first {
            return Ok(());
        }
        self.install(sandbox.netns, &pod, "as its network was made")
            .await
            .with_context(|| format!("cannot redirect pod {}", pod.name))
    }

    async fn serve_container(&self, container: &str, pod: &RequestingPod) -> Result<()> {
        let node = self.node;
        let id = container.to_owned();
        let netns = spawn_blocking(move || node.find_container(&id)).await??;
        let netns =
            netns.context("no process of its container is to be seen, which needs hostPID")?;
        self.install(netns, pod, "while it waited").await
    }

    /// Installs a pod's rules, unless they are there already. `when` ends the log's line.
    async fn install(&self, netns: OwnedFd, pod: &RequestingPod, when: &str) -> Result<()> {
        let rules = pod.request.rules.clone()?;
        let node = self.node;
        let install_once = move || {
            if nft::is_installed()? {
                Ok(None)
            } else {
                nft::install(&rules).map(Some)
            }
        };
        let _lock = self.install_lock.lock().await;
        let installed = spawn_blocking(move || node.enter(netns, install_once)).await??;
        if let Some(missing_features) = installed {
            info!("redirected pod {} {when}", pod.name);
            for missing in missing_features {
                warn!("pod {}: {missing}", pod.name);
            }
        }
        Ok(())
    }

    fn pod_with_uid(&self, uid: &str) -> Option<RequestingPod> {
        let requests = self.requests.borrow();
        let mut all = requests.iter().flatten();
        let (name, request) = all.find(|(_, request)| request.uid == uid)?;
        Some(RequestingPod::new(name, request))
    }

    /// The pods whose init container is waiting for the rules, by that container's ID.
    fn waiting_pods_by_container(&self) -> HashMap<String, RequestingPod> {
        let mut waiting = HashMap::new();
        for (name, request) in self.requests.borrow().iter().flatten() {
            if let Some(container) = &request.waiting_container {
                waiting.insert(container.clone(), RequestingPod::new(name, request));
            }
        }
        waiting
    }
}

async fn receive_sandbox(plugin: &UnixStream) -> io::Result<NewSandbox> {
    let message = plugin.async_io(Interest::READABLE, || NewSandbox::receive(plugin));
    timeout(MESSAGE_TIMEOUT, message).await?
}

/// A pod's request, copied out of the store so that it can be held while rules are installed.
struct RequestingPod {
    name: Name,
    request: RedirectRequest,
}

impl RequestingPod {
    fn new(name: &Name, request: &RedirectRequest) -> Self {
        Self {
            name: name.clone(),
            request: request.clone(),
        }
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
    fn log_if_lasting(&mut self, name: &Name, error: &anyhow::Error) {
        if !self.is_logged && self.since.elapsed() >= STATUS_LAG {
            self.is_logged = true;
            warn!(
                "cannot redirect pod {name}: {}",
                printable(&format!("{error:#}"))
            );
        }
    }
}
