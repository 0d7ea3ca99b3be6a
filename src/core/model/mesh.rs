//! Who is at the other end of a hop between pods, and whether it is encrypted.

use std::{fmt, sync::Arc};

named_enum! {
    /// A sidecar's part in mutual TLS.
    #[derive(Default)]
    MeshMode {
        #[default]
        Off = "off",
        Permissive = "permissive",
        Strict = "strict",
    }
}

named_enum! {
    /// Why a hop has no mutual TLS.
    Plaintext {
        Off = "mtls-off",
        NotMeshed = "not-meshed",
        Unknown = "peer-unknown",
        SkippedPort = "skipped-port",
        Client = "plaintext-client",
        ExceptedPort = "excepted-port",
        NoCertificate = "no-certificate",
    }
}

named_enum! {
    ProxyVersion {
        V1 = "v1",
        V2 = "v2",
    }
}

/// A service account, which is an identity but for its trust domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Account {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

/// What discovery says of an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Meshed { account: Account, mesh_port: u16 },
    Plain(Plaintext),
}

/// What a hop has turned out to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TlsStatus {
    /// With the SPIFFE ID that the peer has proved.
    Mutual(Arc<str>),
    Plain(Plaintext),
}

impl Account {
    pub fn spiffe_id(&self, trust_domain: &str) -> String {
        format!(
            "spiffe://{trust_domain}/ns/{}/sa/{}",
            self.namespace, self.name
        )
    }

    /// The reverse. `None` for an ID of another form.
    pub fn from_spiffe_id(id: &str) -> Option<Self> {
        let (_trust_domain, path) = id.strip_prefix("spiffe://")?.split_once('/')?;
        let (namespace, rest) = path.strip_prefix("ns/")?.split_once('/')?;
        let name = rest
            .strip_prefix("sa/")
            .filter(|name| !name.contains('/'))?;
        Some(Self {
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl TlsStatus {
    pub fn identity(&self) -> Option<&Arc<str>> {
        if let Self::Mutual(identity) = self {
            Some(identity)
        } else {
            None
        }
    }

    pub fn plaintext(&self) -> Option<Plaintext> {
        if let Self::Plain(why) = self {
            Some(*why)
        } else {
            None
        }
    }
}

impl fmt::Display for TlsStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mutual(identity) => f.write_str(identity),
            Self::Plain(why) => why.fmt(f),
        }
    }
}

/// Where a meshed pod prefers to take its tunnels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TunnelPort {
    /// Its sidecar's own port, for all of the application's.
    Mesh,
    /// The application's port, so that a NetworkPolicy sees what it would without the mesh.
    Application,
}
