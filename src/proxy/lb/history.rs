//! What earlier connections have shown of a routed Service port, so that the next need not dial to
//! find out.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub struct PortHistory {
    carries_http: AtomicBool,
    has_met_h2_server: AtomicBool,
    has_met_extended_connect: AtomicBool,
}

impl PortHistory {
    /// Whether the latest connection to carry bytes was HTTP, whose server sends no greeting.
    pub fn carries_http(&self) -> bool {
        self.carries_http.load(Relaxed)
    }

    pub fn set_carries_http(&self, carries_http: bool) {
        self.carries_http.store(carries_http, Relaxed);
    }

    /// Whether a server may take the CONNECT of RFC 8441: one has offered it, or none has been met.
    pub fn may_take_extended_connect(&self) -> bool {
        self.has_met_extended_connect.load(Relaxed) || !self.has_met_h2_server.load(Relaxed)
    }

    pub fn note_h2_server(&self, offers_extended_connect: bool) {
        self.has_met_extended_connect
            .fetch_or(offers_extended_connect, Relaxed);
        self.has_met_h2_server.store(true, Relaxed);
    }
}
