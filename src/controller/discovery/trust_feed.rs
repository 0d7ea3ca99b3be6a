//! Keeps one sidecar's roots and cluster ranges current, and notes which roots it trusts.

use std::sync::Arc;

use super::fanout::Mailbox;
use crate::{
    controller::{Controller, identity::trust::Registration},
    core::{
        api::{Network, Roots, ServerMessage},
        catalog::Name,
    },
};

pub struct TrustFeed<'a> {
    controller: &'a Controller,
    mailbox: &'a Mailbox,
    registration: Registration<'a>,
    /// The number under which `sent_roots` went out.
    serial: u64,
    sent_roots: Option<Arc<Roots>>,
    sent_network: Option<Arc<Network>>,
}

impl<'a> TrustFeed<'a> {
    /// Posts the first messages at once.
    pub fn start(controller: &'a Controller, mailbox: &'a Mailbox, pod: Option<Name>) -> Self {
        let mut feed = Self {
            controller,
            mailbox,
            registration: controller.trust.register(pod),
            serial: 0,
            sent_roots: None,
            sent_network: None,
        };
        feed.push();
        feed
    }

    /// Notes that the sidecar trusts the roots that it was sent under this number.
    pub fn acknowledge(&self, serial: u64) {
        if serial == self.serial
            && let Some(roots) = &self.sent_roots
        {
            self.registration.set_roots(roots);
        }
    }

    /// Posts whatever has changed since it was last sent.
    pub fn push(&mut self) {
        if let Some(roots) = self.controller.trust.roots()
            && self.sent_roots.as_ref() != Some(&roots)
        {
            self.serial += 1;
            self.mailbox.post_notice(&ServerMessage::Trust {
                serial: self.serial,
                roots: Roots::clone(&roots),
            });
            self.sent_roots = Some(roots);
        }
        if let Some(network) = self.controller.network.load_full()
            && self.sent_network.as_ref() != Some(&network)
        {
            self.mailbox
                .post_notice(&ServerMessage::Network(Network::clone(&network)));
            self.sent_network = Some(network);
        }
    }
}
