//! The settings of `portwise run`.

mod file;
pub mod values;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

pub use file::{MAX_FILE_SIZE, parse};
pub use values::{Forward, LogFormat, LogLevel};

use crate::{
    decide::Overrides,
    model::{Limits, OnMismatch},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub manifests: Vec<PathBuf>,
    pub forwards: Vec<Forward>,
    pub protocols: Overrides,
    pub on_mismatch: OnMismatch,
    pub admin: Option<SocketAddr>,
    pub workers: usize,
    pub log: Log,
    pub timeouts: Timeouts,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Log {
    pub level: LogLevel,
    pub format: LogFormat,
    pub access: bool,
}

/// There is no detection, request or idle timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    pub connect: Duration,
    pub head: Duration,
    pub drain: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            manifests: Vec::new(),
            forwards: Vec::new(),
            protocols: Overrides::new(),
            on_mismatch: OnMismatch::default(),
            admin: None,
            workers: 1,
            log: Log::default(),
            timeouts: Timeouts {
                connect: Duration::from_secs(10),
                head: Duration::from_secs(30),
                // Inside the 30 s after which Kubernetes kills a pod by default.
                drain: Duration::from_secs(25),
            },
            limits: Limits::default(),
        }
    }
}
