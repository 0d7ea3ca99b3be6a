//! Keeps certificates in step with their files.

use std::{
    fs::File,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use crate::io::{file::read_limited, metrics::set_time, pki::Reloadable};

const POLL: Duration = Duration::from_millis(500);
/// A bundle of all public CAs takes a quarter of this.
const MAX_FILE_SIZE: usize = 1 << 20;

/// Puts the files' texts in force, and says when they expire if they do.
type Loader = Box<dyn Fn(&[String]) -> Result<Option<SystemTime>> + Send>;

/// All the certificates that the proxy reads from files, and the metrics of every certificate.
#[derive(Default)]
pub struct CertificateFiles {
    watched: Vec<WatchedFiles>,
    expiry: Family<[(&'static str, String); 1], Gauge>,
    errors: Counter,
}

/// What has been made of some files.
pub struct Loaded<T> {
    pub value: T,
    pub expires: Option<SystemTime>,
}

/// The outcome of one reading of some files.
#[derive(Clone, PartialEq, Eq)]
enum Contents {
    Texts(Vec<String>),
    Unreadable { cause: String },
}

/// Files that are loaded together, such as a certificate and its key.
struct WatchedFiles {
    paths: Vec<PathBuf>,
    load: Loader,
    expiry: Option<Gauge>,
    /// The contents that were last loaded, or logged as unusable.
    settled: Contents,
    last_read: Contents,
}

impl CertificateFiles {
    /// Loads the files now, and again whenever they change. `label` names them in the metrics.
    pub fn add<T: Send + Sync + 'static, const N: usize>(
        &mut self,
        label: &str,
        paths: [PathBuf; N],
        make: impl Fn([&str; N]) -> Result<Loaded<T>> + Send + 'static,
    ) -> Result<Reloadable<T>> {
        let current = Reloadable::default();
        let target = Arc::clone(&current);
        let load: Loader = Box::new(move |texts| {
            let loaded = make(std::array::from_fn(|index| &*texts[index]))?;
            target.store(Some(Arc::new(loaded.value)));
            Ok(loaded.expires)
        });
        let texts = read(&paths)?;
        let expires = load(&texts).with_context(|| cannot_use(&paths))?;
        let mut expiry = None;
        if let Some(time) = expires {
            let gauge = self.expiry_gauge(label);
            set_time(&gauge, time);
            expiry = Some(gauge);
        }
        self.watched.push(WatchedFiles {
            paths: paths.into(),
            load,
            expiry,
            settled: Contents::Texts(texts.clone()),
            last_read: Contents::Texts(texts),
        });
        Ok(current)
    }

    /// The gauge for when the certificate with this label expires.
    pub fn expiry_gauge(&self, label: &str) -> Gauge {
        self.expiry
            .get_or_create_owned(&[("certificate", label.to_owned())])
    }

    pub fn register(&self, registry: &mut Registry) {
        let help = "When each certificate that the proxy shows expires";
        registry.register(
            "certificate_expiry_timestamp_seconds",
            help,
            self.expiry.clone(),
        );
        let help = "Changes to certificate files that could not be loaded";
        registry.register("certificate_errors", help, self.errors.clone());
    }

    /// Polls the files on a thread of its own, until the proxy has `stopped`.
    pub fn watch(mut self, stopped: CancellationToken) -> Result<()> {
        if self.watched.is_empty() {
            return Ok(());
        }
        let poll = move || {
            while !stopped.is_cancelled() {
                thread::sleep(POLL);
                for files in &mut self.watched {
                    if let Err(error) = files.reload() {
                        error!("keeping the last good certificate: {error:#}");
                        self.errors.inc();
                    }
                }
            }
        };
        let thread = thread::Builder::new()
            .name("certificates".into())
            .spawn(poll);
        thread.map(drop).context("cannot watch the certificates")
    }
}

impl WatchedFiles {
    /// Loads a change once it has held still for one poll, since a certificate and its key may be
    /// written one after the other.
    fn reload(&mut self) -> Result<()> {
        let contents = match read(&self.paths) {
            Ok(texts) => Contents::Texts(texts),
            Err(error) => Contents::Unreadable {
                cause: format!("{error:#}"),
            },
        };
        if contents != self.last_read {
            self.last_read = contents;
            return Ok(());
        }
        if contents == self.settled {
            return Ok(());
        }
        self.settled = contents;
        let texts = match &self.settled {
            Contents::Texts(texts) => texts,
            Contents::Unreadable { cause } => bail!("{cause}"),
        };
        let expires = (self.load)(texts).with_context(|| cannot_use(&self.paths))?;
        if let (Some(gauge), Some(time)) = (&self.expiry, expires) {
            set_time(gauge, time);
        }
        info!(file = ?self.paths[0], "certificate reloaded");
        Ok(())
    }
}

fn read(paths: &[PathBuf]) -> Result<Vec<String>> {
    let read_text = |path: &PathBuf| {
        let bytes = read_limited(path, File::open(path), MAX_FILE_SIZE, "a PEM file may be")?;
        Ok(String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .to_owned())
    };
    paths.iter().map(read_text).collect()
}

fn cannot_use(paths: &[PathBuf]) -> String {
    let names: Vec<_> = paths.iter().map(|path| format!("{path:?}")).collect();
    format!("cannot use {}", names.join(" with "))
}
