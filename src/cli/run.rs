//! `portwise run`.

use std::{
    fs::File,
    net::SocketAddr,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Result, anyhow};
use clap::error::ErrorKind;

use super::Signals;
use crate::{
    admin,
    config::{self, Config, Forward, LogFormat, LogLevel, values},
    decide::Overrides,
    discovery::{Files, read_limited},
    model::{OnMismatch, PortHandling, Target},
    net::{self, Listener},
    observe::log,
    proxy::Proxy,
};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  portwise run --manifests k8s/ --forward 19092=kafka.prod:9092 --admin 4191"
)]
pub struct Args {
    /// A YAML config file. Flags add to its lists and replace its other values
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Services and EndpointSlices in YAML or JSON: a file, a folder, or - for standard input.
    /// Edits take effect while running
    #[arg(long, value_name = "PATH", num_args = 1..)]
    manifests: Vec<PathBuf>,
    /// Listen on [IP:]PORT, and relay to IP:PORT or SERVICE[.NAMESPACE]:PORT
    #[arg(long, value_name = "LISTEN=TARGET")]
    forward: Vec<Forward>,
    /// Handle this destination port as if it declared VALUE, such as 9092=tcp or 8080=http
    #[arg(long, value_name = "PORT=VALUE", value_delimiter = ',', value_parser = values::protocol_override)]
    protocol: Vec<(u16, PortHandling)>,
    /// What becomes of other protocols on a port declared as HTTP: refuse or passthrough [default: refuse]
    #[arg(long, value_name = "POLICY", value_parser = OnMismatch::from_str)]
    on_mismatch: Option<OnMismatch>,
    /// Serve /ready, /live, /metrics, /ports and /connections on [IP:]PORT
    #[arg(long, value_name = "ADDRESS", value_parser = values::listen_address)]
    admin: Option<SocketAddr>,
    /// Threads that relay traffic [default: 1]
    #[arg(long, value_name = "N", value_parser = values::count::<1, { values::MAX_WORKERS }>)]
    workers: Option<usize>,
    /// error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = LogLevel::from_str)]
    log_level: Option<LogLevel>,
    /// text or json [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = LogFormat::from_str)]
    log_format: Option<LogFormat>,
    /// Log every HTTP request and every closed connection
    #[arg(long)]
    access_log: bool,
}

impl Args {
    pub fn into_config(self) -> Result<Config> {
        let mut config = self.config.as_deref().map_or(Ok(Config::default()), read_config)?;
        let mut protocols = Overrides::new();
        for (port, handling) in self.protocol {
            if protocols.insert(port, handling).is_some_and(|other| other != handling) {
                return Err(usage(&format!("--protocol gives port {port} two different values")));
            }
        }
        config.protocols.extend(protocols);
        config.manifests.extend(self.manifests);
        config.forwards.extend(self.forward);
        config.on_mismatch = self.on_mismatch.unwrap_or(config.on_mismatch);
        config.admin = self.admin.or(config.admin);
        config.workers = self.workers.unwrap_or(config.workers);
        config.log.level = self.log_level.unwrap_or(config.log.level);
        config.log.format = self.log_format.unwrap_or(config.log.format);
        config.log.access |= self.access_log;

        if config.forwards.is_empty() && config.admin.is_none() {
            return Err(usage("nothing to serve; give --forward LISTEN=TARGET or --admin ADDRESS"));
        }
        let service = config.forwards.iter().find(|it| matches!(it.target, Target::Service(_)));
        if let Some(Forward { target, .. }) = service.filter(|_| config.manifests.is_empty()) {
            return Err(usage(&format!(
                "{target} names a Service, so --manifests is needed; host names are not resolved"
            )));
        }
        Ok(config)
    }
}

pub async fn run(config: &Config) -> Result<()> {
    let _log = log::init(config.log);
    // Every file is read before any port is bound.
    let (files, catalog) = Files::open(&config.manifests, &config.limits)?;
    let mut signals = Signals::listen()?;
    let admin = config.admin.map(|address| net::bind(address, 1)).transpose()?;
    let proxy = Proxy::start(config, catalog)?;
    if !config.manifests.is_empty() {
        proxy.follow(files)?;
    }
    for socket in admin.into_iter().flatten() {
        tracing::info!(listen = %socket.local_addr()?, "admin listening");
        tokio::spawn(admin::serve(Listener::new(socket)?, proxy.shared.clone()));
    }

    signals.next().await;
    tokio::select! {
        () = proxy.drain(config.timeouts.drain) => {}
        () = signals.next() => {}
    }
    Ok(())
}

fn read_config(path: &Path) -> Result<Config> {
    let bytes =
        read_limited(path, File::open(path), config::MAX_FILE_SIZE, "a config file may be")?;
    let folder = path.parent().unwrap_or(Path::new(""));
    config::parse(&bytes, folder).map_err(|problem| anyhow!(problem.in_file(path)))
}

fn usage(message: &str) -> anyhow::Error {
    clap::Error::raw(ErrorKind::ValueValidation, format!("{message}\n")).into()
}
