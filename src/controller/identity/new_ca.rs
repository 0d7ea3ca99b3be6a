//! Decides whether a Secret of the controller's own keeps its CA or gets a new one.
//!
//! An empty Secret may be a new installation's, or may have been emptied under running pods.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;

use super::{
    rotation::{Credentials, Rotation},
    trust::Ca,
};
use crate::core::catalog::Catalog;

/// By this annotation an operator asks for a new CA. The controller takes it off.
const REQUEST: &str = "portwise.io/new-ca";
/// The time that a replica of the first release is given to put its CA back. It looks every 10 s.
const REFILL_GRACE: Duration = Duration::from_secs(30);

/// What a CA's Secret says.
pub struct Wanted {
    pub credentials: Credentials,
    /// Whether a controller that keeps no keyring has written it.
    pub is_of_first_release: bool,
}

/// What speaks for or against a new CA.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub rotation: Option<&'a Rotation>,
    pub catalog: Option<&'a Catalog>,
    /// When this replica has started.
    pub started: Instant,
}

/// The controller cannot tell yet. That is no fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotYet(pub &'static str);

/// Takes an operator's request off `secret`, and returns whether there was one.
pub fn take_request(secret: &mut Secret) -> bool {
    secret
        .metadata
        .annotations
        .as_mut()
        .is_some_and(|all| all.remove(REQUEST).is_some())
}

impl Evidence<'_> {
    /// Fails if a new CA in the empty `secret` could cut off running pods.
    pub fn allow_new_ca(self, ca: Ca, secret: &Secret) -> Result<()> {
        if self.rotation.is_some() {
            // They will be led from the old CA to the new.
            return Ok(());
        }
        let catalog = self.catalog.context(NotYet("waiting for the first sync"))?;
        let injected = catalog
            .workloads()
            .filter(|workload| ca.is_used_by(workload));
        let Some(newest) = injected.max_by_key(|workload| &workload.created) else {
            return Ok(());
        };
        let made = secret
            .metadata
            .creation_timestamp
            .as_ref()
            .map(|time| time.0.to_string());
        ensure!(
            made.is_none_or(|made| *newest.created < *made),
            "it has been emptied, and pod {} trusts the CA that was in it; restore it from a backup, \
             or annotate it with {REQUEST}=true and recreate every injected pod",
            newest.name
        );
        let why = "it is empty while injected pods run; waiting for a replica that has their CA";
        ensure!(self.started.elapsed() >= REFILL_GRACE, NotYet(why));
        Ok(())
    }
}
