//! Authorizes one inbound connection, and does so again whenever the rules change.

use std::{net::IpAddr, sync::Arc};

use super::ingress::Incoming;
use crate::{
    core::{
        access::{Call, Denial, Verdict},
        model::{CloseCause, ConnectError},
    },
    proxy::{
        control::{Epoch, Guard, Ruling},
        telemetry::AccessRecorder,
    },
};

/// One connection's standing with the guard.
pub struct AccessWatch<'a> {
    guard: &'a Guard,
    pub call: Call,
    pod: IpAddr,
    /// That of the latest ruling.
    epoch: Arc<Epoch>,
}

impl<'a> AccessWatch<'a> {
    /// `client` is where the connection's packets come from.
    pub fn new(guard: &'a Guard, incoming: &Incoming, client: IpAddr) -> Self {
        let call = Call {
            identity: incoming.tls_status.identity().cloned(),
            address: Some(client),
            port: incoming.dialled.port(),
        };
        Self {
            guard,
            call,
            pod: incoming.dialled.ip(),
            epoch: guard.epoch(),
        }
    }

    pub fn rule(&self) -> Ruling {
        self.guard.rule(self.pod, &self.call)
    }

    /// Records a ruling, and fails if it denies the connection.
    pub fn apply(&self, ruling: Ruling, recorder: &AccessRecorder) -> Result<(), ConnectError> {
        let Ruling { verdict, why } = ruling;
        let why = why.unwrap_or_default();
        recorder.verdict(&self.call, &verdict, &why);
        match verdict {
            Verdict::Denied(Denial::Plaintext) => Err(CloseCause::PlaintextRefused.because(why)),
            Verdict::Denied(_) => Err(CloseCause::AccessDenied.because(why)),
            Verdict::Unrestricted | Verdict::Allowed(_) | Verdict::Audited => Ok(()),
        }
    }

    /// Completes when a change has forbidden the connection.
    pub async fn revoked(&mut self, recorder: &AccessRecorder<'_>) -> ConnectError {
        loop {
            self.epoch.ended().await;
            self.epoch = self.guard.epoch();
            if let Err(error) = self.apply(self.rule(), recorder) {
                return error;
            }
        }
    }
}
