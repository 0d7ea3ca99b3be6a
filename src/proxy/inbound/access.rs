//! Authorizes one inbound connection, and does so again whenever the rules change.

use std::{net::IpAddr, sync::Arc};

use super::incoming::Incoming;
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

/// Authorizes one connection, and watches for a change of policy that forbids it.
pub struct AccessWatch<'a> {
    guard: &'a Guard,
    pub call: Call,
    pod: IpAddr,
    /// The version of the rules by which the connection was last authorized.
    epoch: Arc<Epoch>,
}

impl<'a> AccessWatch<'a> {
    pub fn new(guard: &'a Guard, incoming: &Incoming) -> Self {
        let call = Call {
            identity: incoming.tls_status.identity().cloned(),
            address: Some(incoming.addresses.client.ip()),
            port: incoming.dialled.port(),
        };
        Self {
            guard,
            call,
            pod: incoming.dialled.ip(),
            epoch: guard.epoch(),
        }
    }

    pub fn authorize(&self) -> Ruling {
        self.guard.rule(self.pod, &self.call)
    }

    /// Records a decision, and fails if it denies the connection.
    pub fn enforce(&self, decision: Ruling, recorder: &AccessRecorder) -> Result<(), ConnectError> {
        let Ruling { verdict, why } = decision;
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
            if let Err(error) = self.enforce(self.authorize(), recorder) {
                return error;
            }
        }
    }
}
