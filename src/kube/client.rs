//! Single calls to the API server.

use std::{env, time::Duration};

use ::kube::{
    Client, Config,
    api::{GetParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use anyhow::{Context, Result, anyhow};
use hyper::{
    Request,
    header::{HeaderValue, USER_AGENT},
};
use k8s_openapi::api::core::v1::Pod;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    Access, ApiError, Cause, Collection, Resource, error,
    resource::PORT_FORWARDS,
    transport::{PAGE_SIZE, Throttling, Transport},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection to the API server.
#[derive(Clone)]
pub struct Api {
    pub(super) client: Client,
}

/// An object of which nothing but the metadata is read.
#[derive(Deserialize)]
struct MetadataOnly {
    metadata: ObjectMeta,
}

impl Api {
    /// Finds the cluster. With nothing chosen, that is the one of `KUBECONFIG`, of
    /// `~/.kube/config`, or of the pod's service account.
    pub async fn connect(access: &Access) -> Result<Self> {
        let client = new_client(access)
            .await
            .map_err(|error| anyhow!(error::chain(error.as_ref())))
            .context("cannot find a cluster")?;
        Ok(Self { client })
    }

    /// The namespace of the kubeconfig's context, or of the pod that this runs in.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Calls `visit` with each object.
    pub async fn list(
        &self,
        collection: &Collection,
        visit: impl FnMut(Value),
    ) -> Result<(), ApiError> {
        self.list_pages(collection, ListParams::default(), visit)
            .await
    }

    /// Calls `visit` with the objects of one name, whatever their namespace.
    pub async fn list_named(
        &self,
        collection: &Collection,
        name: &str,
        visit: impl FnMut(Value),
    ) -> Result<(), ApiError> {
        let params = ListParams::default().fields(&format!("metadata.name={name}"));
        self.list_pages(collection, params, visit).await
    }

    /// Fetches one object.
    pub async fn get<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        name: &str,
    ) -> Result<T, ApiError> {
        let request = collection.requests().get(name, &GetParams::default());
        self.call(request)
            .await
            .map_err(|cause| collection.error("get", cause))
    }

    /// Fetches one object, and reads only its metadata.
    pub async fn get_metadata(
        &self,
        collection: &Collection,
        name: &str,
    ) -> Result<ObjectMeta, ApiError> {
        let object: MetadataOnly = self.get(collection, name).await?;
        Ok(object.metadata)
    }

    /// Writes an object back. The call fails with status 409 if the object has changed since it was
    /// read.
    pub async fn replace<T: Serialize + DeserializeOwned>(
        &self,
        collection: &Collection,
        name: &str,
        object: &T,
    ) -> Result<T, ApiError> {
        let replace = async {
            let body = serde_json::to_vec(object)?;
            let request = collection
                .requests()
                .replace(name, &PostParams::default(), body);
            self.call(request).await
        };
        replace
            .await
            .map_err(|cause| collection.error("update", cause))
    }

    /// Applies a JSON merge patch.
    pub async fn patch(
        &self,
        collection: &Collection,
        name: &str,
        change: &Value,
    ) -> Result<(), ApiError> {
        let request =
            collection
                .requests()
                .patch(name, &PatchParams::default(), &Patch::Merge(change));
        self.call::<IgnoredAny>(request)
            .await
            .map(drop)
            .map_err(|cause| collection.error("patch", cause))
    }

    /// Applies a JSON merge patch to an object's status.
    pub async fn patch_status(
        &self,
        collection: &Collection,
        name: &str,
        change: &Value,
    ) -> Result<(), ApiError> {
        let params = PatchParams::default();
        let request =
            collection
                .requests()
                .patch_subresource("status", name, &params, &Patch::Merge(change));
        let patched = self.call::<IgnoredAny>(request).await;
        patched
            .map(drop)
            .map_err(|cause| collection.error("patch the status of", cause))
    }

    /// Whether `error` has come because the cluster lacks the resource's CRD. A missing right is
    /// reported first, but anyone may ask which groups there are.
    pub async fn lacks_crd(&self, error: &ApiError) -> bool {
        let Resource { group, version, .. } = error.collection.resource;
        match error.status() {
            Some(404) => true,
            Some(403) => {
                let request = Request::get(format!("/apis/{group}/{version}")).body(Vec::new());
                let Ok(request) = request else { return false };
                let listed = self.call::<IgnoredAny>(Ok(request)).await;
                matches!(listed, Err(Cause::Status { code: 404, .. }))
            }
            _ => false,
        }
    }

    /// Creates an object, and returns it as the API server has stored it.
    pub async fn create<T: Serialize + DeserializeOwned>(
        &self,
        collection: &Collection,
        object: &T,
    ) -> Result<T, ApiError> {
        self.post(collection, object, PostParams::default()).await
    }

    /// Returns what admission would make of an object, and creates nothing.
    pub async fn try_create<T: Serialize + DeserializeOwned>(
        &self,
        collection: &Collection,
        object: &T,
    ) -> Result<T, ApiError> {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        self.post(collection, object, params).await
    }

    /// Opens a connection to a port on a pod's loopback.
    pub async fn port_forward(
        &self,
        namespace: &str,
        pod: &str,
        port: u16,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>, ApiError> {
        let collection = PORT_FORWARDS.of(Some(namespace));
        let pods = ::kube::Api::<Pod>::namespaced(self.client.clone(), namespace);
        let forwarder = pods.portforward(pod, &[port]).await;
        let mut forwarder = forwarder.map_err(|error| collection.error("get", error))?;
        let stream = forwarder.take_stream(port);
        // Its task ends with the stream.
        tokio::spawn(forwarder.join());
        stream.ok_or_else(|| collection.error("get", Cause::PortNotOpened))
    }

    async fn post<T: Serialize + DeserializeOwned>(
        &self,
        collection: &Collection,
        object: &T,
        params: PostParams,
    ) -> Result<T, ApiError> {
        let create = async {
            let body = serde_json::to_vec(object)?;
            self.call(collection.requests().create(&params, body)).await
        };
        create
            .await
            .map_err(|cause| collection.error("create", cause))
    }

    async fn list_pages(
        &self,
        collection: &Collection,
        params: ListParams,
        mut visit: impl FnMut(Value),
    ) -> Result<(), ApiError> {
        let api = collection.api(Transport::new(self, Throttling::Fail).client(|_| {}));
        let mut params = params.limit(PAGE_SIZE);
        loop {
            let page = api
                .list(&params)
                .await
                .map_err(|error| collection.error("list", error))?;
            for object in &page.items {
                visit(object.to_value());
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        request: Result<Request<Vec<u8>>, ::kube::core::request::Error>,
    ) -> Result<T, Cause> {
        let request = request.map_err(Cause::other)?;
        let body = Transport::new(self, Throttling::Fail)
            .fetch(request.map(Into::into))
            .await?;
        Ok(serde_json::from_slice(&body)?)
    }
}

async fn new_client(access: &Access) -> Result<Client> {
    let mut config = load_config(access).await?;
    // Each caller has a backoff of its own, and says that it is waiting.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let agent = concat!("portwise/", env!("CARGO_PKG_VERSION"));
    config
        .headers
        .push((USER_AGENT, HeaderValue::from_static(agent)));
    Ok(Client::try_from(config)?)
}

async fn load_config(access: &Access) -> Result<Config> {
    let options = KubeConfigOptions {
        context: access.context.clone(),
        ..Default::default()
    };
    Ok(match &access.kubeconfig {
        Some(path) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
        }
        None if access.context.is_none() && is_in_pod() => Config::incluster()?,
        None => Config::from_kubeconfig(&options).await?,
    })
}

/// Whether the pod's own account is meant. A kubeconfig that is there but broken must not be
/// passed over for it.
fn is_in_pod() -> bool {
    let has_usual_file =
        matches!(env::home_dir(), Some(home) if home.join(".kube/config").exists());
    let is_set = |name| !env::var_os(name).unwrap_or_default().is_empty();
    is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG") && !has_usual_file
}
