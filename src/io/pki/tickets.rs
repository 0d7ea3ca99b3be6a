//! The tickets with which a sidecar resumes its sessions with other sidecars.
//!
//! A ticket is good for one handshake, and each handshake brings one. So a peer's tickets grow to
//! the largest burst of handshakes with it. rustls' own store stops at eight.

use std::{collections::VecDeque, sync::Mutex};

use rustls::{
    NamedGroup,
    client::{ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue},
    pki_types::ServerName,
};

use crate::core::model::lock;

/// The limit for all peers together. Each takes about 1.5 KiB.
const MAX_TICKETS: usize = 512;

/// A store of TLS 1.3 session tickets, which drops the oldest when it is full.
#[derive(Debug, Default)]
pub struct Tickets {
    /// The oldest comes first.
    all: Mutex<VecDeque<Ticket>>,
}

#[derive(Debug)]
struct Ticket {
    peer: ServerName<'static>,
    session: Tls13ClientSessionValue,
}

impl ClientSessionStore for Tickets {
    fn insert_tls13_ticket(&self, peer: ServerName<'static>, session: Tls13ClientSessionValue) {
        let mut all = lock(&self.all);
        if all.len() == MAX_TICKETS {
            all.pop_front();
        }
        all.push_back(Ticket { peer, session });
    }

    fn take_tls13_ticket(&self, peer: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let mut all = lock(&self.all);
        let newest = all.iter().rposition(|ticket| ticket.peer == *peer)?;
        all.remove(newest).map(|ticket| ticket.session)
    }

    // With no hint, every hello has both the post-quantum key share and the X25519 one, so the peer
    // can be upgraded or rolled back at no cost. No sidecar speaks TLS 1.2.

    fn set_kx_hint(&self, _: ServerName<'static>, _: NamedGroup) {}

    fn kx_hint(&self, _: &ServerName<'_>) -> Option<NamedGroup> {
        None
    }

    fn set_tls12_session(&self, _: ServerName<'static>, _: Tls12ClientSessionValue) {}

    fn tls12_session(&self, _: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        None
    }

    fn remove_tls12_session(&self, _: &ServerName<'static>) {}
}
