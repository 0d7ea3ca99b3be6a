//! The decision for the clients of one listener, which may take TLS off their connections.

use super::{Decision, Destination, Overrides, decide};
use crate::core::catalog::Catalog;

/// What a listener does about its clients' TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenerTls {
    Passthrough,
    /// It terminates TLS, so that `https` means HTTP.
    Terminate,
    /// It terminates TLS, and uses TLS to its backends too.
    Reencrypt,
}

/// The settings of one listener that bear on a port's handling.
#[derive(Clone, Copy)]
pub struct Decider<'a> {
    pub overrides: &'a Overrides,
    pub tls: ListenerTls,
}

impl<'a> Decider<'a> {
    /// The decider of a listener with no TLS of its own, like a sidecar's.
    pub fn plain(overrides: &'a Overrides) -> Self {
        Self {
            overrides,
            tls: ListenerTls::Passthrough,
        }
    }

    /// Decides for a connection to `to`. The answer is final: no caller changes it.
    pub fn decide(&self, catalog: Option<&Catalog>, to: Destination) -> Decision {
        let mut decision = decide(self.overrides, catalog, to);
        if self.tls != ListenerTls::Passthrough {
            decision.decrypt();
        }
        decision
    }

    /// Whether the backend is declared to need TLS, and this listener would send it plaintext.
    pub fn lacks_backend_tls(&self, decision: &Decision) -> bool {
        self.tls == ListenerTls::Terminate && decision.declares_tls()
    }

    /// Says why this listener cannot serve a connection with this decision, if it cannot.
    pub fn why_unfit(&self, decision: &Decision) -> Option<String> {
        self.lacks_backend_tls(decision).then(|| {
            let grounds = decision.grounds();
            format!(
                "{grounds}, so its backend needs TLS; give this port backend-ca and backend-name"
            )
        })
    }
}
