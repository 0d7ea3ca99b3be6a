//! Where a tool's objects come from: files, or a cluster.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, anyhow};

use super::{meshes::Survey, output::tell};
use crate::{
    core::{
        catalog::{
            Catalog, Name, manifest,
            manifest::{Entry, Manifest},
        },
        model::{Limits, shell_word},
        yaml,
        yaml::Node,
    },
    io::discovery::{list_files, read_input},
    kube::{Access, Api, ApiError, GRPC_ROUTES, POLICIES, ROUTES, Resource, SERVICES, SLICES},
};

pub enum Source {
    Files(Vec<PathBuf>),
    Cluster(Access),
}

/// `-n` and `-A`.
#[derive(Clone, Default)]
pub struct Scope {
    pub namespace: Option<String>,
    pub all: bool,
}

impl Source {
    /// What other meshes would read.
    pub async fn survey(&self, scope: &Scope) -> Result<Survey> {
        Ok(self.catalog_and_survey(scope).await?.1)
    }

    pub async fn catalog_and_survey(&self, scope: &Scope) -> Result<(Catalog, Survey)> {
        match self {
            Self::Files(paths) => {
                let mut survey = Survey::default();
                let catalog = read_files(paths, scope.namespace.as_deref(), |manifest, entry| {
                    if let Ok(name) = manifest.name(entry.node) {
                        survey.add(name, entry, None);
                    }
                })?;
                Ok((catalog, survey))
            }
            Self::Cluster(access) => {
                let api = Api::connect(access).await?;
                let namespace = scope.in_cluster(&api);
                Ok((
                    read_cluster(&api, namespace).await?,
                    Survey::of_cluster(&api, namespace).await?,
                ))
            }
        }
    }

    /// How a command that is printed reaches its cluster.
    pub fn kubectl(&self) -> String {
        match self {
            Self::Files(_) => "kubectl".to_owned(),
            Self::Cluster(access) => kubectl(access),
        }
    }

    pub async fn catalog(&self, scope: &Scope) -> Result<Catalog> {
        match self {
            Self::Files(paths) => read_files(paths, scope.namespace.as_deref(), |_, _| {}),
            Self::Cluster(access) => {
                let api = Api::connect(access).await?;
                read_cluster(&api, scope.in_cluster(&api)).await
            }
        }
    }
}

impl Scope {
    /// `None` for all.
    pub fn in_cluster<'a>(&'a self, api: &'a Api) -> Option<&'a str> {
        (!self.all).then(|| self.namespace.as_deref().unwrap_or(api.default_namespace()))
    }
}

/// How a command that is printed reaches the same cluster.
pub fn kubectl(access: &Access) -> String {
    let kubeconfig = access
        .kubeconfig
        .iter()
        .map(|it| ("kubeconfig", it.to_string_lossy()));
    let flags = kubeconfig.chain(access.context.iter().map(|it| ("context", it.into())));
    flags.fold("kubectl".to_owned(), |all, (flag, value)| {
        format!("{all} --{flag}={}", shell_word(&value))
    })
}

/// Calls `visit` with the name and the bytes of each manifest under `paths`.
pub fn each_file(
    paths: &[PathBuf],
    mut visit: impl FnMut(&std::path::Path, &[u8]) -> Result<()>,
) -> Result<()> {
    let limits = Limits::default();
    let mut seen = BTreeSet::new();
    for path in list_files(paths, &limits)?
        .iter()
        .filter(|it| seen.insert(it.canonicalize().unwrap_or(it.into())))
    {
        let (name, bytes) = read_input(path, &limits)?;
        visit(name, &bytes)?;
    }
    Ok(())
}

/// The catalog of `paths`. `visit` is shown every object, of any kind.
pub fn read_files(
    paths: &[PathBuf],
    namespace: Option<&str>,
    mut visit: impl FnMut(&mut Manifest, Entry),
) -> Result<Catalog> {
    let mut all = Manifest {
        namespace: namespace.map(Into::into),
        ..Manifest::default()
    };
    each_file(paths, |name, bytes| {
        let mut add = |entry: Entry| {
            visit(&mut all, entry);
            all.add(entry)
        };
        let read = yaml::pieces(bytes, &Limits::default(), |it| {
            manifest::walk(&it, "", &mut add)
        });
        read.map_err(|problem| anyhow!(problem.in_file(name)))
    })?;
    Ok(all.objects.into_iter().collect())
}

/// The whole cluster's catalog, as the controller has it, or one namespace's if no more is allowed.
pub async fn read_cluster(api: &Api, namespace: Option<&str>) -> Result<Catalog> {
    let read = async |namespace| {
        let mut objects = Vec::new();
        for resource in [SERVICES, SLICES, ROUTES, GRPC_ROUTES] {
            let add = |node: &Node| {
                objects.extend(
                    manifest::object(node, resource.kind)
                        .into_iter()
                        .flat_map(|it| it.objects),
                )
            };
            list(api, resource, namespace, add).await?;
        }
        Ok::<_, ApiError>(objects.into_iter().collect())
    };
    match (read(None).await, namespace) {
        (Err(error), Some(namespace)) if error.status() == Some(403) => {
            let catalog = read(Some(namespace)).await?;
            tell(format_args!(
                "only namespace {namespace} may be read, so slices elsewhere are left out"
            ));
            Ok(catalog)
        }
        (read, _) => Ok(read?),
    }
}

/// Calls `visit` with each object. An optional resource may be missing or forbidden, and the
/// policies' CRD missing.
pub async fn list(
    api: &Api,
    resource: Resource,
    namespace: Option<&str>,
    mut visit: impl FnMut(&Node),
) -> Result<(), ApiError> {
    match api
        .list(&resource.of(namespace), |object| visit(&object.into()))
        .await
    {
        Err(error) if resource.is_optional() && error.status() == Some(404) => Ok(()),
        Err(error) if resource == POLICIES && api.lacks_crd(&error).await => Ok(()),
        Err(error) if resource.is_optional() && error.status() == Some(403) => {
            tell(format_args!("{}s are left out: {error}", resource.kind));
            Ok(())
        }
        listed => listed,
    }
}

/// The name of an object from a cluster.
pub fn name_of(object: &Node) -> Option<Name> {
    Manifest::default().name(object).ok()
}

/// The end of a message which says that something was not found.
pub fn within(namespace: Option<&str>) -> String {
    namespace
        .map(|name| format!(" in namespace {name}; try -n or -A"))
        .unwrap_or_default()
}
