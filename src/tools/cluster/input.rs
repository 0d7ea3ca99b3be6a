//! Where a tool's objects come from, and which namespaces it looks at.

use std::path::PathBuf;

use anyhow::Result;

use super::{api, files, snapshot::Cluster};
use crate::{
    core::{config::Access, model::shell_word},
    kube::Api,
};

pub enum Input {
    Files(Vec<PathBuf>),
    Api(Access),
}

/// `-n` and `-A`.
#[derive(Clone, Default)]
pub struct Scope {
    pub namespace: Option<String>,
    pub all: bool,
}

impl Input {
    /// Reads what the proxy's decisions depend on.
    pub async fn read_catalog(&self, scope: &Scope) -> Result<Cluster> {
        match self {
            Self::Files(paths) => files::read(paths, scope.namespace.as_deref()),
            Self::Api(access) => {
                let api = Api::connect(access).await?;
                Ok(api::read_catalog(&api, scope.in_cluster(&api)).await?)
            }
        }
    }

    /// Reads what the decisions of the proxy and of other meshes depend on.
    pub async fn read_for_other_meshes(&self, scope: &Scope) -> Result<Cluster> {
        let Self::Api(access) = self else {
            return self.read_catalog(scope).await;
        };
        let api = Api::connect(access).await?;
        let namespace = scope.in_cluster(&api);
        let mut cluster = api::read_catalog(&api, namespace).await?;
        cluster.list_for_other_meshes(&api, namespace).await?;
        Ok(cluster)
    }

    /// How a printed command calls kubectl, so that it reaches the same cluster.
    pub fn kubectl(&self) -> String {
        match self {
            Self::Files(_) => "kubectl".to_owned(),
            Self::Api(access) => kubectl(access),
        }
    }
}

impl Scope {
    /// The namespace to read from the API server. `None` stands for all.
    pub fn in_cluster<'a>(&'a self, api: &'a Api) -> Option<&'a str> {
        if self.all {
            return None;
        }
        Some(self.namespace.as_deref().unwrap_or(api.default_namespace()))
    }
}

/// How a printed command calls kubectl, so that it reaches the same cluster.
pub fn kubectl(access: &Access) -> String {
    let mut command = "kubectl".to_owned();
    if let Some(path) = &access.kubeconfig {
        command += &format!(" --kubeconfig={}", shell_word(&path.to_string_lossy()));
    }
    if let Some(context) = &access.context {
        command += &format!(" --context={}", shell_word(context));
    }
    command
}

/// The end of a message which says that something was not found.
pub fn within(namespace: Option<&str>) -> String {
    match namespace {
        Some(name) => format!(" in namespace {name}; try -n or -A"),
        None => String::new(),
    }
}
