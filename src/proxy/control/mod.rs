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

// BRIDGE: in proxy/, rename the types `Guard` to `Authorizer` and `Ruling` to `Authorization`, and
// export them under those names.
pub use authorizer::{Authorization as Ruling, Authorizer as Guard, Epoch};
pub use certificate::CertificateManager;
pub use certificate_files::{CertificateFiles, Loaded};
pub use client::{Changed, ControllerClient};
pub use resolver::{Resolver, Wait};
pub use subscriptions::Subscriptions;
