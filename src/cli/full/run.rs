//! `portwise run`: the proxy, with the sources that only the full program has.

use std::{
    fs::File,
    future,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, anyhow};

use super::{ClusterArgs, usage};
use crate::{
    cli::run::{Flags, drain},
    core::{
        config::{self, Config},
        model::{MeshMode, parse_namespace},
    },
    io::{discovery::Files, file::read_limited, log, signals::Signals},
    kube::discovery::{WatchScope, follow, on_own_thread},
    proxy::Proxy,
};

/// Each watched namespace takes up to four connections to the API server.
const MAX_NAMESPACES: usize = 256;
/// For how long the API server may deny access at the start, before that ends the process.
const DENIAL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  portwise run --manifests k8s/ --forward 19092=kafka.prod:9092 --admin 4191\n  \
                  portwise run --kubernetes --inbound --outbound --health --admin 4191"
)]
pub struct Args {
    /// A YAML config file. Flags add to its lists and replace its other values
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Services, EndpointSlices, HTTPRoutes, AccessPolicies and Pods in YAML or JSON: a file, a folder, or - for standard input.
    /// Edits take effect while running
    #[arg(long, value_name = "PATH", num_args = 1..)]
    manifests: Vec<PathBuf>,
    /// Watch the Services, EndpointSlices and HTTPRoutes of the cluster that this runs in, or of the kubeconfig
    #[arg(long)]
    kubernetes: bool,
    /// Watch only these namespaces [default: all]
    #[arg(long, short, value_name = "NAME", value_delimiter = ',', value_parser = parse_namespace)]
    namespace: Vec<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    fn into_config(self) -> Result<Config> {
        let mut config = match &self.config {
            Some(path) => read_config(path)?,
            None => Config::default(),
        };
        config.manifests.extend(self.manifests);
        let kubernetes = &mut config.kubernetes;
        let ClusterArgs {
            kubeconfig,
            context,
        } = self.cluster;
        let has_cluster_flags =
            kubeconfig.is_some() || context.is_some() || !self.namespace.is_empty();
        kubernetes.enabled |= self.kubernetes;
        if has_cluster_flags && !kubernetes.enabled {
            return Err(usage(
                "--namespace, --kubeconfig and --context need --kubernetes",
            ));
        }
        kubernetes.namespaces.extend(self.namespace);
        if kubeconfig.is_some() {
            kubernetes.access.kubeconfig = kubeconfig;
        }
        if context.is_some() {
            kubernetes.access.context = context;
        }
        if config.kubernetes.namespaces.len() > MAX_NAMESPACES {
            return Err(usage(&format!(
                "more than {MAX_NAMESPACES} namespaces; watch them all instead"
            )));
        }
        self.flags.over(config)
    }
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.into_config()?;
    let _log = log::init(config.log);
    // Every file is read before any port is bound.
    let (files, manifests) = Files::open(&config.manifests, &config.limits)?;
    let mut signals = Signals::listen()?;
    let proxy = Proxy::start(&config, &manifests)?;
    drop(manifests);
    if !config.manifests.is_empty()
        && let Some(source) = proxy.local_source()
    {
        source.follow_files(files)?;
    }
    tokio::select! {
        () = signals.stop() => {}
        ended = follow_cluster(&proxy, &config) => ended?,
    }
    drain(&proxy, &config, &mut signals).await;
    Ok(())
}

/// Follows the API server, if that is a source. The future ends only with a failure at the start.
async fn follow_cluster(proxy: &Proxy, config: &Config) -> Result<()> {
    let source = match proxy.local_source() {
        Some(source) if config.kubernetes.enabled => source.clone(),
        _ => return future::pending().await,
    };
    let scope = WatchScope {
        namespaces: config.kubernetes.namespaces.clone(),
        has_pods: config.mesh.mode != MeshMode::Off,
        denial_timeout: Some(DENIAL_TIMEOUT),
    };
    let work = async move |api| {
        follow(&api, &scope, &source.discovery, &|change| {
            source.changed(change)
        })
        .await
    };
    on_own_thread(config.kubernetes.access.clone(), work).await
}

fn read_config(path: &Path) -> Result<Config> {
    let bytes = read_limited(
        path,
        File::open(path),
        config::MAX_FILE_SIZE,
        "a config file may be",
    )?;
    let folder = path.parent().unwrap_or(Path::new(""));
    config::parse(&bytes, folder).map_err(|problem| anyhow!(problem.in_file(path)))
}
