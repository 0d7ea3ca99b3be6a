//! Keeps one sidecar's roots and ranges current, and notes what it trusts.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::fanout::Mailbox;
use crate::{
    controller::{Controller, identity::trust::Receipt},
    core::{
        api::{Network, Roots, ServerMessage},
        catalog::Name,
    },
};

pub struct Feed<'a> {
    controller: &'a Controller,
    mailbox: &'a Mailbox,
    receipt: Receipt<'a>,
    way: Way,
}

enum Way {
    /// A sidecar of the first release gets the mesh's roots with each certificate, and no others.
    WithCertificate { roots: Option<Arc<str>> },
    Pushed {
        serial: u64,
        roots: Option<Arc<Roots>>,
        network: Option<Arc<Network>>,
    },
}

impl<'a> Feed<'a> {
    pub fn new(controller: &'a Controller, mailbox: &'a Mailbox, pod: Option<Name>) -> Self {
        let receipt = controller.trust.receipt(pod);
        Self {
            controller,
            mailbox,
            receipt,
            way: Way::WithCertificate { roots: None },
        }
    }

    /// Begins to push, since the sidecar has said that it takes that.
    pub fn start_pushing(&mut self) {
        if matches!(self.way, Way::WithCertificate { .. }) {
            self.way = Way::Pushed {
                serial: 0,
                roots: None,
                network: None,
            };
        }
        self.push();
    }

    /// Notes that a certificate has gone out with these roots.
    pub fn signed(&mut self, sent: &str) {
        if let Way::WithCertificate { roots } = &mut self.way {
            *roots = Some(self.controller.trust.share(sent));
        }
    }

    /// Takes the sidecar's word that it trusts what it was sent under this number.
    pub fn acknowledged(&self, number: u64) {
        if let Way::Pushed {
            serial,
            roots: Some(roots),
            ..
        } = &self.way
            && *serial == number
        {
            let share = |pem| self.controller.trust.share(pem);
            self.receipt.note(
                roots.mesh.as_deref().map(share),
                Some(share(&roots.controller)),
            );
        }
    }

    /// Runs at the answer to each heartbeat. It fails if the sidecar has to connect again.
    pub fn refresh(&mut self) -> Result<()> {
        self.push();
        if let Way::WithCertificate { roots: Some(sent) } = &self.way {
            let current = self.controller.trust.roots();
            let is_current = current.is_some_and(|roots| roots.mesh.as_deref() == Some(sent));
            ensure!(
                is_current,
                "it gets the new roots only when it connects again"
            );
            self.receipt.note(Some(sent.clone()), None);
        }
        Ok(())
    }

    fn push(&mut self) {
        let Way::Pushed {
            serial,
            roots,
            network,
        } = &mut self.way
        else {
            return;
        };
        if let Some(current) = self
            .controller
            .trust
            .roots()
            .filter(|current| roots.as_ref() != Some(current))
        {
            *serial += 1;
            self.mailbox.post_notice(&ServerMessage::Trust {
                serial: *serial,
                roots: (*current).clone(),
            });
            *roots = Some(current);
        }
        if let Some(current) = self
            .controller
            .network
            .load_full()
            .filter(|current| network.as_ref() != Some(current))
        {
            self.mailbox
                .post_notice(&ServerMessage::Network((*current).clone()));
            *network = Some(current);
        }
    }
}
