//! Where the proxy gets its knowledge of the cluster, its policies and its certificates.

mod authorizer;
mod certificate;
mod certificate_files;
mod client;
mod dial;
mod guards_file;
mod resolver;
mod state;
mod subscriptions;

pub use authorizer::{Authorization, Authorizer, Epoch};
pub use certificate::CertificateManager;
pub use certificate_files::{CertificateFiles, Loaded};
pub use client::{Changed, ControllerClient};
pub use resolver::{Resolver, Wait};
pub use subscriptions::Subscriptions;
