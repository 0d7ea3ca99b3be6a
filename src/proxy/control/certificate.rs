//! Gets a sidecar's certificate from the controller, and renews it. The key stays in the pod's
//! memory.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, Serialize};
use tracing::{error, info};

use crate::{
    core::{api::ClientMessage, model::printable},
    io::{
        log::LogOnce,
        metrics::set_time,
        pki::{Identity, Reloadable, SigningRequest},
    },
};

/// How long after a request that has brought nothing the next is made.
const RETRY: Duration = Duration::from_secs(10);

/// What an identity is made of, in PEM. `state.json` has it in this form.
#[derive(Clone, Serialize, Deserialize)]
pub struct Certified {
    chain: String,
    key: String,
    roots: String,
}

/// Keeps the sidecar's identity fresh.
pub struct CertificateManager {
    identity: Reloadable<Identity>,
    expiry: Gauge,
    in_force: Option<Certified>,
    /// The key of the latest request.
    pending_key: Option<String>,
    /// This is a time of the wall clock, which goes on while a machine is suspended.
    renew_at: SystemTime,
    failures: LogOnce,
}

impl CertificateManager {
    pub fn new(identity: Reloadable<Identity>, expiry: Gauge) -> Self {
        Self {
            identity,
            expiry,
            in_force: None,
            pending_key: None,
            renew_at: SystemTime::now(),
            failures: LogOnce::default(),
        }
    }

    pub(super) fn is_due(&self) -> bool {
        self.renew_at <= SystemTime::now()
    }

    /// Makes a request for the controller. Each certificate has a new key.
    pub(super) fn request(&mut self) -> Option<ClientMessage> {
        let request = match SigningRequest::generate() {
            Ok(request) => request,
            Err(error) => {
                self.fail(&format!("{error:#}"));
                return None;
            }
        };
        self.pending_key = Some(request.key);
        self.renew_at = SystemTime::now() + RETRY;
        Some(ClientMessage::Sign {
            request: request.pem,
        })
    }

    pub(super) fn in_force(&self) -> Option<Certified> {
        self.in_force.clone()
    }

    /// Puts a certificate that the controller has signed in force.
    pub(super) fn accept(&mut self, chain: String, roots: String) {
        if let Err(error) = self.renew(chain, roots) {
            self.fail(&format!("{error:#}"));
        }
    }

    /// Takes up the certificate from before a restart.
    pub(super) fn restore(&mut self, saved: Certified) {
        if let Err(error) = self.install(saved) {
            self.fail(&format!("{error:#}"));
        }
    }

    /// Makes the certificate that is in force trust other `roots`.
    pub(super) fn trust(&mut self, roots: &str) -> Result<()> {
        let Some(earlier) = self.in_force.clone() else {
            return Ok(());
        };
        // A certificate that has expired is being replaced, and the next one gets the roots.
        let is_valid = matches!(&*self.identity.load(), Some(identity) if !identity.has_expired());
        if is_valid && earlier.roots != roots {
            self.install(Certified {
                roots: roots.to_owned(),
                ..earlier
            })?;
            info!("the mesh's roots have changed");
        }
        Ok(())
    }

    /// Logs why there is no certificate, unless that was the last thing logged.
    pub(super) fn fail(&mut self, why: &str) {
        self.failures.log(printable(why), |why| {
            error!("no certificate for mutual TLS: {why}")
        });
    }

    fn renew(&mut self, chain: String, roots: String) -> Result<()> {
        let key = self.pending_key.clone().context("none was asked for")?;
        let identity = self.install(Certified { chain, key, roots })?;
        let now = SystemTime::now();
        let until = identity.validity.until;
        self.renew_at = now + until.duration_since(now)? / 2;
        self.pending_key = None;
        self.failures.reset();
        info!(identity = %identity.id, until = %humantime::format_rfc3339_seconds(until), "certificate signed");
        Ok(())
    }

    fn install(&mut self, certified: Certified) -> Result<Arc<Identity>> {
        let Certified { chain, key, roots } = &certified;
        let identity = Arc::new(Identity::new(chain, key, roots)?);
        set_time(&self.expiry, identity.validity.until);
        self.identity.store(Some(identity.clone()));
        self.in_force = Some(certified);
        Ok(identity)
    }
}
