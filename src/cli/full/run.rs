//! `portwise run`: the proxy, with the sources that only the full program has.

use std::{
    env,
    fs::File,
    future,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, anyhow};
use tracing::warn;

use super::{Cluster, usage};
use crate::{
    cli::run::{Flags, drain},
    core::{
        config::{self, Config, values},
        model::MeshMode,
    },
    io::{discovery::Files, file::read_limited, log, signals::Signals},
    kube::discovery::{WatchScope, follow, on_own_thread},
    proxy::Proxy,
};

/// Each takes up to four connections to the API server.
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
    #[arg(long, short, value_name = "NAME", value_delimiter = ',', value_parser = values::namespace)]
    namespace: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    fn into_config(self) -> Result<Config> {
        let mut config = self
            .config
            .as_deref()
            .map_or(Ok(Config::default()), read_config)?;
        config.manifests.extend(self.manifests);
        let kubernetes = &mut config.kubernetes;
        let Cluster {
            kubeconfig,
            context,
        } = self.cluster;
        let is_chosen = kubeconfig.is_some() || context.is_some() || !self.namespace.is_empty();
        kubernetes.enabled |= self.kubernetes;
        if is_chosen && !kubernetes.enabled {
            return Err(usage(
                "--namespace, --kubeconfig and --context need --kubernetes",
            ));
        }
        kubernetes.namespaces.extend(self.namespace);
        kubernetes.access.kubeconfig = kubeconfig.or(kubernetes.access.kubeconfig.take());
        kubernetes.access.context = context.or(kubernetes.access.context.take());
        if config.kubernetes.namespaces.len() > MAX_NAMESPACES {
            return Err(usage(&format!(
                "more than {MAX_NAMESPACES} namespaces; watch them all instead"
            )));
        }
        self.flags.over(config)
    }
}

pub async fn run(args: Args) -> Result<()> {
    let has_config_file = args.config.is_some();
    let config = args.into_config()?;
    let is_injected = config.controller.is_some() && !has_config_file;
    let handover_error = if is_injected {
        hand_over_to_sidecar()
    } else {
        None
    };
    let _log = log::init(config.log);
    if let Some(error) = handover_error {
        warn!("cannot run portwise-proxy, so this larger program serves in its place: {error}");
    }
    // Every file is read before any port is bound.
    let (files, manifests) = Files::open(&config.manifests, &config.limits)?;
    let mut signals = Signals::listen()?;
    let proxy = Proxy::start(&config, &manifests)?;
    drop(manifests);
    if let Some(source) = proxy
        .local_source()
        .filter(|_| !config.manifests.is_empty())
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

/// Replaces this process with the `portwise-proxy` beside it, and returns only if there is none or
/// that has failed.
///
/// Injection cannot name the small program itself, since an image of the first release lacks it.
fn hand_over_to_sidecar() -> Option<std::io::Error> {
    let sidecar = env::current_exe().ok()?.with_file_name("portwise-proxy");
    sidecar
        .exists()
        .then(|| Command::new(sidecar).args(env::args_os().skip(1)).exec())
}

/// Follows the API server, if that is a source. It ends only with a failure at the start.
async fn follow_cluster(proxy: &Proxy, config: &Config) -> Result<()> {
    let Some(source) = proxy
        .local_source()
        .filter(|_| config.kubernetes.enabled)
        .cloned()
    else {
        return future::pending().await;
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
