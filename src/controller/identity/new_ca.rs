//! Decides whether a Secret of the controller's own keeps its CA or gets a new one.
//!
//! An empty Secret may be a new installation's, or may have been emptied under running pods.

use std::time::{Duration, Instant};

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time};

use super::{
    rotation::{Credentials, Rotation},
    trust::Ca,
};
use crate::core::catalog::{Catalog, Name};

/// By this annotation an operator asks for a new CA. The controller takes it off.
const REQUEST: &str = "portwise.io/new-ca";
/// The time that another replica, which has the CA in memory, is given to put it back.
const REFILL_GRACE: Duration = Duration::from_secs(30);

/// What speaks for or against a new CA.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub rotation: Option<&'a Rotation>,
    pub catalog: Option<&'a Catalog>,
    /// When this replica started.
    pub started: Instant,
}

/// Why an empty Secret gets no new CA.
#[derive(Debug, thiserror::Error)]
pub enum NoNewCa {
    #[error("waiting for the first sync")]
    NotSynced,
    #[error("it is empty while injected pods run; waiting for a replica that has their CA")]
    AwaitingRefill,
    #[error(
        "it has been emptied, and pod {pod} trusts the CA that was in it; restore it from a backup, \
         or annotate it with {REQUEST}=true and recreate every injected pod"
    )]
    Emptied { pod: Name },
}

impl NoNewCa {
    /// Whether the controller only has to wait, so that nothing is wrong yet.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::NotSynced | Self::AwaitingRefill)
    }
}

/// Takes an operator's request off `secret`, and returns whether there was one.
pub fn take_request(secret: &mut Secret) -> bool {
    let Some(annotations) = &mut secret.metadata.annotations else {
        return false;
    };
    let request = annotations.remove(REQUEST);
    request.is_some()
}

impl<'a> Evidence<'a> {
    /// The credentials that the keyring has for this CA, the newest first.
    pub fn kept_credentials(self) -> impl Iterator<Item = &'a Credentials> {
        self.rotation.into_iter().flat_map(Rotation::credentials)
    }

    /// Fails if a new CA in the empty `secret` could cut off running pods.
    pub fn allow_new_ca(self, ca: Ca, secret: &Secret) -> Result<(), NoNewCa> {
        if self.rotation.is_some() {
            // A rotation will lead the pods from the old CA to the new.
            return Ok(());
        }
        let catalog = self.catalog.ok_or(NoNewCa::NotSynced)?;
        let injected = catalog
            .workloads()
            .filter(|workload| ca.is_used_by(workload));
        let Some(newest) = injected.max_by_key(|workload| &workload.created) else {
            return Ok(());
        };
        if let Some(Time(secret_created)) = &secret.metadata.creation_timestamp
            && *newest.created >= *secret_created.to_string()
        {
            return Err(NoNewCa::Emptied {
                pod: newest.name.clone(),
            });
        }
        if self.started.elapsed() < REFILL_GRACE {
            return Err(NoNewCa::AwaitingRefill);
        }
        Ok(())
    }
}
