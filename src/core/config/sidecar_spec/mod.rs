//! How a pod's settings reach its sidecar.
//!
//! 1. Injection reads the pod's annotations, its namespace's and the controller's defaults
//!    (`inject::annotations`), and makes one [`SidecarSpec`] of them (`inject::injection`).
//! 2. The spec is written into the two containers (`inject::containers`): [`ProxyArgs::write`] and
//!    [`RedirectArgs::write`] give their arguments, and [`EnvSettings::write`] gives the variable
//!    `PORTWISE_SETTINGS` of both.
//! 3. The kubelet starts them. `redirect` gets its [`RedirectArgs`] back (`cli::redirect`), and
//!    `run` takes the proxy's arguments as its ordinary flags (`cli::run`).
//! 4. The catalog and the tools read the spec back from the pod with [`SidecarSpec::read`], and the
//!    CNI agent reads the redirect's part.
//!
//! A running pod's annotations can be edited, but that changes none of these settings. Its
//! containers' arguments and environment cannot, which is why those are what is read back. Only the
//! controller's CA and the pod's guards reach a running sidecar from annotations, as files.
//!
//! During an upgrade or a rollback, the writer and the reader are of different releases. An image
//! refuses a flag that it does not know, so a new setting goes into [`EnvSettings`].

mod argument;
mod env;
mod proxy;
mod redirect;
mod report;
mod spec;

pub use argument::ArgumentError;
pub use env::{EnvError, EnvSettings, MeshPortAccess, SETTINGS_VARIABLE, SourceAddress};
pub use proxy::{POD_IPS_VARIABLE, ProxyArgs};
pub use redirect::{
    BadArgument, Installer, RedirectArgs, RedirectFlag, RedirectReading, TooManySkips,
};
pub use report::{RedirectReport, TERMINATION_LOG};
pub use spec::{Container, SidecarSpec};
