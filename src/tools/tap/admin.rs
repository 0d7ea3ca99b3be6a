//! A proxy's private admin routes, reached directly or through the API server.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, StatusCode, body::Incoming, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};

use crate::{
    core::{
        catalog::{MeshSettings, Name},
        model::{printable, sidecar},
    },
    kube::{Api, PODS},
    tools::{Scope, fleet::pods, output::tell, source::within, target::PodTarget},
};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_SIZE: usize = 256 << 20;
/// Each has a connection through the API server.
const MAX_PODS: usize = 256;
const NO_SIDECAR: &str =
    "has no portwise sidecar; capture its traffic with tcpdump, and give that to portwise sniff";

pub enum Admin {
    Address(SocketAddr),
    Pod {
        api: Api,
        namespace: String,
        name: String,
    },
}

/// One connection to them.
pub struct AdminSession {
    sender: http1::SendRequest<Empty<Bytes>>,
}

impl Admin {
    /// Those of the pods that `target` stands for.
    pub async fn of_pods(api: Api, scope: &Scope, target: PodTarget) -> Result<Vec<Self>> {
        let group = match target {
            PodTarget::Group(group) => group,
            PodTarget::Pod(name) => {
                let admin = Self::pod(api, scope, name).await?;
                admin.check_pod().await?;
                return Ok(vec![admin]);
            }
        };
        let (selector, namespace) = group.in_cluster(&api, scope.in_cluster(&api)).await?;
        let mut pods = pods::list(&api, namespace.as_deref()).await?;
        pods.retain(|pod| selector.matches(&pod.labels));
        ensure!(
            !pods.is_empty(),
            "no pod of {group} runs{}",
            within(namespace.as_deref())
        );
        let (meshed, unmeshed): (Vec<_>, Vec<_>) =
            pods.iter().partition(|pod| pod.sidecar.is_some());
        ensure!(!meshed.is_empty(), "{group} {NO_SIDECAR}");
        ensure!(
            meshed.len() <= MAX_PODS,
            "{group} has {} pods, and at most {MAX_PODS} can be tapped at once; name one",
            meshed.len()
        );
        for pod in unmeshed {
            tell(format_args!(
                "pod {} is left out, since it has no sidecar",
                pod.name
            ));
        }
        Ok(meshed
            .into_iter()
            .map(|pod| Self::named(&api, &pod.name))
            .collect())
    }

    pub fn named(api: &Api, pod: &Name) -> Self {
        Self::Pod {
            api: api.clone(),
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
        }
    }

    /// The pod's name, if it is a pod's.
    pub fn pod_name(&self) -> Option<&str> {
        if let Self::Pod { name, .. } = self {
            Some(name)
        } else {
            None
        }
    }

    async fn pod(api: Api, scope: &Scope, name: String) -> Result<Self> {
        let mut homes: Vec<_> = scope
            .in_cluster(&api)
            .map(String::from)
            .into_iter()
            .collect();
        if homes.is_empty() {
            let add =
                |pod: Value| homes.extend(pod["metadata"]["namespace"].as_str().map(String::from));
            api.list_named(&PODS.of(None), &name, add).await?;
        }
        match <[_; 1]>::try_from(homes) {
            Ok([namespace]) => Ok(Self::Pod {
                api,
                namespace,
                name,
            }),
            Err(none) if none.is_empty() => bail!("there is no pod {name} in any namespace"),
            Err(_) => bail!("a pod {name} is in several namespaces; choose one with -n"),
        }
    }

    /// The body of a route, as it comes.
    pub async fn open(&self, path: &str) -> Result<Incoming> {
        // A pipe that breaks here is not standard output's.
        let opened = self
            .converse(async |session| session.open(path).await)
            .await;
        opened.map_err(|error| anyhow!("cannot tap {self}: {error:#}"))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let body = timeout(TIMEOUT, whole(self.open(path).await?, MAX_ANSWER_SIZE)).await;
        let read = body
            .map_err(anyhow::Error::from)
            .and_then(|body| Ok(serde_json::from_slice(&body?)?));
        read.with_context(|| format!("{self} does not answer {path} as portwise does"))
    }

    /// Runs `work` on one connection, within the time limit.
    pub async fn converse<T>(
        &self,
        work: impl AsyncFnOnce(&mut AdminSession) -> Result<T>,
    ) -> Result<T> {
        let conversation = async {
            match self {
                Self::Address(address) => {
                    work(&mut AdminSession::new(TcpStream::connect(address).await?).await?).await
                }
                Self::Pod {
                    api,
                    namespace,
                    name,
                } => {
                    let stream = api
                        .port_forward(namespace, name, sidecar::ADMIN_PORT)
                        .await?;
                    work(&mut AdminSession::new(stream).await?)
                        .await
                        .context("is it running, with a sidecar?")
                }
            }
        };
        timeout(TIMEOUT, conversation)
            .await
            .unwrap_or_else(|_| Err(anyhow!("no answer in {TIMEOUT:?}")))
    }

    /// Says why a pod can have no sidecar to answer, if it may be read.
    async fn check_pod(&self) -> Result<()> {
        let Self::Pod {
            api,
            namespace,
            name,
        } = self
        else {
            return Ok(());
        };
        let Ok(pod) = api.get::<Value>(&PODS.of(Some(namespace)), name).await else {
            return Ok(());
        };
        let phase = pod["status"]["phase"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        ensure!(
            !matches!(&*phase, "Succeeded" | "Failed"),
            "{self} has finished, and its sidecar's records with it"
        );
        ensure!(
            MeshSettings::read(&pod.into()).is_some(),
            "{self} {NO_SIDECAR}"
        );
        Ok(())
    }
}

impl AdminSession {
    async fn new(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender })
    }

    pub async fn text(&mut self, path: &str) -> Result<String> {
        let body = whole(self.open(path).await?, MAX_ANSWER_SIZE).await?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    pub async fn json<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        Ok(serde_json::from_str(&self.text(path).await?)?)
    }

    async fn open(&mut self, path: &str) -> Result<Incoming> {
        let request = Request::get(path)
            .header(header::HOST, "localhost")
            .body(Empty::new())?;
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        if head.status == StatusCode::OK {
            return Ok(body);
        }
        let said = whole(body, 256).await.unwrap_or_default();
        bail!(
            "it answers {}: {}",
            head.status,
            printable(String::from_utf8_lossy(&said).trim())
        )
    }
}

async fn whole(body: Incoming, most: usize) -> Result<Bytes> {
    Ok(Limited::new(body, most)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?
        .to_bytes())
}

impl std::fmt::Display for Admin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Pod {
                namespace, name, ..
            } => write!(f, "pod {namespace}/{name}"),
        }
    }
}
