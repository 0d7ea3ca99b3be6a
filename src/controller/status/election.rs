//! Elects one replica, with a Lease.
//!
//! Clocks that differ can give two leaders for a moment. Both would write the same.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use crate::{
    core::catalog::Name,
    io::log::LogOnce,
    kube::{Api, ApiError, LEASES},
};

const LEASE_SECONDS: i32 = 15;
const RETRY: Duration = Duration::from_secs(3);
/// A leader that has not renewed for this long steps down, before another can take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

pub struct Election<'a> {
    api: &'a Api,
    lease: &'a Name,
    identity: String,
    failures: LogOnce,
}

/// The outcome of an attempt to take or renew the Lease.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    Won,
    /// Another replica has the Lease.
    Lost,
    /// The API server has failed, so it is not known who has the Lease.
    Failed,
}

impl<'a> Election<'a> {
    pub fn new(api: &'a Api, lease: &'a Name) -> Self {
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        // Replicas with hostNetwork can share a name.
        let identity = format!("{host}_{:08x}", fastrand::u32(..));
        Self {
            api,
            lease,
            identity,
            failures: LogOnce::default(),
        }
    }

    /// Completes when this replica has become the leader.
    pub async fn win(&mut self) {
        while self.claim().await != Attempt::Won {
            sleep(RETRY).await;
        }
        info!(lease = %self.lease, "this replica now writes status");
    }

    /// Renews the Lease, and completes when it is lost.
    pub async fn hold(&mut self) {
        let mut deadline = Instant::now() + RENEW_DEADLINE;
        loop {
            sleep(RETRY).await;
            match timeout_at(deadline, self.claim()).await {
                Ok(Attempt::Won) => deadline = Instant::now() + RENEW_DEADLINE,
                Ok(Attempt::Failed) if Instant::now() < deadline => {}
                _ => return info!(lease = %self.lease, "this replica no longer writes status"),
            }
        }
    }

    /// Takes or renews the Lease. A failure is logged unless it is the same as the last.
    async fn claim(&mut self) -> Attempt {
        match self.try_claim().await {
            Ok(attempt) => attempt,
            Err(error) if error.status() == Some(409) => Attempt::Lost,
            Err(error) => {
                self.failures.log(error.to_string(), |error| {
                    warn!("{error}; no status is written")
                });
                Attempt::Failed
            }
        }
    }

    async fn try_claim(&self) -> Result<Attempt, ApiError> {
        let leases = LEASES.of(Some(&self.lease.namespace));
        let name = &*self.lease.name;
        let now = Timestamp::now();
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            renew_time: Some(MicroTime(now)),
            ..LeaseSpec::default()
        });
        match self.api.get::<Lease>(&leases, name).await {
            Ok(lease) if self.is_held_by_another(&lease, now) => return Ok(Attempt::Lost),
            Ok(lease) => {
                self.api
                    .replace(&leases, name, &Lease { spec, ..lease })
                    .await?
            }
            Err(error) if error.status() == Some(404) => {
                let mut lease = Lease {
                    spec,
                    ..Lease::default()
                };
                lease.metadata.name = Some(name.to_owned());
                self.api.create(&leases, &lease).await?
            }
            Err(error) => return Err(error),
        };
        Ok(Attempt::Won)
    }

    fn is_held_by_another(&self, lease: &Lease, now: Timestamp) -> bool {
        let Some(held) = &lease.spec else {
            return false;
        };
        let Some(MicroTime(renewed)) = held.renew_time else {
            return false;
        };
        let age = now.as_second() - renewed.as_second();
        held.holder_identity.as_ref() != Some(&self.identity) && age.abs() <= LEASE_SECONDS.into()
    }
}
