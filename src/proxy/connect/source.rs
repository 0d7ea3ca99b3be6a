//! Chooses the address that the application sees as its client's.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::{
        Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use socket2::SockRef;
use tracing::info;

use crate::{io::net::RuleProbe, proxy::transport::Path};

/// The probe stays on loopback, where it takes microseconds.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// RFC 6666's prefix for discarding, which no real client has.
const DISCARD_PREFIX: u128 = 0x0100 << 112;

/// Knows whether the rules that keep a client's address are installed, and work.
pub struct SourceAddresses {
    rule_probe: Option<RuleProbe>,
    is_ipv4_proven: AtomicBool,
    is_ipv6_proven: AtomicBool,
    notice: Once,
}

impl SourceAddresses {
    pub fn new(rule_probe: Option<RuleProbe>) -> Self {
        Self {
            rule_probe,
            is_ipv4_proven: AtomicBool::new(false),
            is_ipv6_proven: AtomicBool::new(false),
            notice: Once::new(),
        }
    }

    /// Chooses how to reach the application at `pod` for `client`.
    ///
    /// Where it cannot be told whether the rules work, that is an error: an application may trust
    /// its pod's own address, so that is no safe guess.
    pub fn path(&self, client: IpAddr, pod: IpAddr) -> io::Result<Path> {
        if client == pod || client.is_loopback() {
            return Ok(Path::Plain);
        }
        if self.has_rules(pod)? {
            return Ok(Path::FromClient(routable(client)));
        }
        self.notice.call_once(|| {
            info!("the application sees {pod} as the address of {client}, since the redirect has no rules to keep that");
        });
        Ok(Path::Plain)
    }

    fn has_rules(&self, pod: IpAddr) -> io::Result<bool> {
        let Some(rule_probe) = &self.rule_probe else {
            return Ok(false);
        };
        if !rule_probe.has_rules()? {
            return Ok(false);
        }
        let is_proven = if pod.is_ipv4() {
            &self.is_ipv4_proven
        } else {
            &self.is_ipv6_proven
        };
        if !is_proven.load(Relaxed) && probe(pod)? {
            is_proven.store(true, Relaxed);
        }
        Ok(is_proven.load(Relaxed))
    }
}

/// Connects to a listener of its own as if from loopback. Without the rules, the connect goes to
/// loopback, so it cannot leave the pod.
fn probe(pod: IpAddr) -> io::Result<bool> {
    let client: IpAddr = if pod.is_ipv4() {
        Ipv4Addr::LOCALHOST.into()
    } else {
        Ipv6Addr::LOCALHOST.into()
    };
    let listener = TcpListener::bind(SocketAddr::new(pod, 0))?;
    SockRef::from(&listener).set_read_timeout(Some(PROBE_TIMEOUT))?;
    let (socket, target) = Path::FromClient(client).prepare(listener.local_addr()?)?;
    match socket.connect_timeout(&target.into(), PROBE_TIMEOUT) {
        Ok(()) => Ok(listener.accept()?.1.ip() == client),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        Err(error) => Err(error),
    }
}

/// A reply to a link-local address could not come back over loopback, so such a client is given
/// another prefix.
fn routable(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => {
            Ipv6Addr::from_bits(DISCARD_PREFIX | ip.to_bits() & u128::from(u64::MAX)).into()
        }
        _ => client,
    }
}
