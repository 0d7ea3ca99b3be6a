//! A service-mesh sidecar proxy that handles each port as its `appProtocol` declares, and sniffs
//! only where the field is absent.
//!
//! This library exists for the `portwise` binary, its tests, benchmarks and fuzzers. **It is no
//! stable API.** The stable interface is the command line, the config file, the annotations, the
//! admin routes and the metric names. `docs/architecture.md` describes the modules.

#[cfg(not(target_os = "linux"))]
compile_error!("portwise runs on Linux only");

pub mod catalog;
pub mod config;
pub mod decide;
mod lint;
pub mod model;
pub mod route;
pub mod wire;
pub mod yaml;

mod discovery;
mod kubernetes;
mod net;
mod observe;
mod tls;

mod balance;
mod dial;
mod relay;

mod admin;
mod controller;
mod demo;
pub mod inject;
mod proxy;
mod redirect;
mod tools;

pub mod cli;
