//! Where the proxy gets its knowledge of the cluster, its policies and its certificates.

mod certificate;
mod certificate_files;
mod client;
mod dial;
mod guard;
mod guards_file;
mod resolver;
mod state;
mod subscriptions;

pub use certificate::CertificateManager;
pub use certificate_files::{CertificateFiles, Loaded};
pub use client::{Changed, ControllerClient};
pub use guard::{Epoch, Guard, Ruling};
pub use resolver::{Resolver, Wait};
pub use subscriptions::Subscriptions;
