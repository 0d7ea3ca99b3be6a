//! TLS with programs that are no sidecars: a port's clients, and its backend.

use std::{sync::Arc, time::SystemTime};

use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Validity;
use crate::core::model::PortHandling;

/// The HTTP version that ALPN offers or accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alpn {
    Nothing,
    Http1,
    Http2,
}

/// What a port needs to terminate its clients' TLS.
pub struct Termination {
    /// One acceptor for each of [`Alpn::ALL`], in that order.
    acceptors: [TlsAcceptor; 3],
    pub expires: SystemTime,
}

/// What a port needs to use TLS to its backend.
pub struct Origination {
    connectors: [TlsConnector; 3],
    pub name: ServerName<'static>,
}

impl Alpn {
    const ALL: [Self; 3] = [Self::Nothing, Self::Http1, Self::Http2];

    /// The ALPN for a port with this handling. It offers only what is declared, since more would be
    /// a guess.
    pub fn of(handling: PortHandling) -> Self {
        match handling {
            PortHandling::Http1 | PortHandling::Websocket => Self::Http1,
            PortHandling::H2c => Self::Http2,
            PortHandling::Sniff | PortHandling::Opaque => Self::Nothing,
        }
    }

    fn protocols(self) -> Vec<Vec<u8>> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Http1 => vec![b"http/1.1".into(), b"http/1.0".into()],
            Self::Http2 => vec![b"h2".into()],
        }
    }
}

impl Termination {
    pub fn new(chain: &str, key: &str) -> Result<Self> {
        let plain = super::acceptor(chain, key)?;
        let acceptors = Alpn::ALL.map(|alpn| {
            let mut config = (**plain.config()).clone();
            config.alpn_protocols = alpn.protocols();
            Arc::new(config).into()
        });
        Ok(Self {
            acceptors,
            expires: Validity::of(chain)?.current()?.until,
        })
    }

    pub fn acceptor(&self, alpn: Alpn) -> &TlsAcceptor {
        &self.acceptors[alpn as usize]
    }
}

impl Origination {
    pub fn new(ca: &str, name: &str) -> Result<Self> {
        let plain = super::connector(ca)?;
        let connectors = Alpn::ALL.map(|alpn| {
            let mut config = (**plain.config()).clone();
            config.alpn_protocols = alpn.protocols();
            Arc::new(config).into()
        });
        let name = name
            .to_owned()
            .try_into()
            .with_context(|| format!("{name:?} is no DNS name or IP address"))?;
        Ok(Self { connectors, name })
    }

    pub fn connector(&self, alpn: Alpn) -> &TlsConnector {
        &self.connectors[alpn as usize]
    }
}
