//! Asks the redirect's rules whether they are there, with datagrams that stay on loopback.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, UdpSocket},
};

use socket2::SockRef;

use crate::core::model::mark::{Mark, RULE_PROBE_ADDRESS};

/// A socket with one mark. Asking takes one system call, so no answer is ever stale.
pub struct RuleProbe {
    socket: UdpSocket,
}

impl RuleProbe {
    /// `None` where no rule of ours could be told from another's, or could work.
    pub fn new(mark: Mark) -> Option<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
        socket.set_nonblocking(true).ok()?;
        // A firewall that drops every datagram would pass for our rules.
        socket.send_to(&[], RULE_PROBE_ADDRESS).ok()?;
        SockRef::from(&socket).set_priority(mark.priority()).ok()?;
        Some(Self { socket })
    }

    /// Whether the rules for its mark are installed.
    pub fn has_rules(&self) -> io::Result<bool> {
        // The rule that learns mapped ports reads two bytes, and no client comes to port 0.
        self.send(&[0, 0])
    }

    /// Hands `payload` to the rules, and returns whether they have taken it.
    pub fn send(&self, payload: &[u8]) -> io::Result<bool> {
        match self.socket.send_to(payload, RULE_PROBE_ADDRESS) {
            Ok(_) => Ok(false),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(true),
            Err(error) => Err(error),
        }
    }
}
