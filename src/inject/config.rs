//! What the controller or `portwise inject` has been told to put into every pod.

use super::annotations::Annotation;
use crate::core::config::values::HostPort;

/// The injector's own configuration, which is the same for every pod.
#[derive(Clone)]
pub struct InjectorConfig {
    pub image: String,
    pub image_pull_policy: Option<String>,
    /// Where sidecars reach the controller.
    pub controller: HostPort,
    /// The annotations that count where neither a pod nor its namespace has them.
    pub defaults: Vec<Annotation>,
    /// Whether the controller signs certificates.
    pub has_mesh: bool,
}
