//! How a connection is handled, why, and how it ended.

use std::ops::{Index, IndexMut};

named_enum! {
    /// How a connection came to the proxy.
    Direction {
        Forward = "forward",
        Inbound = "inbound",
        Outbound = "outbound",
    }
}

named_enum! {
    /// What a port's connections start with.
    PortHandling {
        Sniff = "sniff",
        Opaque = "opaque",
        Http1 = "http1",
        H2c = "h2c",
        Websocket = "websocket",
    }
}

impl PortHandling {
    pub fn is_http(self) -> bool {
        matches!(self, Self::Http1 | Self::H2c | Self::Websocket)
    }

    /// The handling of a connection that has not carried a byte yet.
    pub fn initial(self) -> Handling {
        match self {
            Self::Sniff => Handling::Undecided,
            Self::Opaque => Handling::Opaque,
            Self::Http1 | Self::Websocket => Handling::Http1,
            Self::H2c => Handling::H2c,
        }
    }
}

named_enum! {
    /// What a connection is getting now.
    Handling {
        Undecided = "undecided",
        Opaque = "opaque",
        Http1 = "http1",
        H2c = "h2c",
        Websocket = "websocket",
    }
}

named_enum! {
    /// The rule that chose a port's handling.
    Reason {
        Override = "override",
        Declared = "declared",
        Conflict = "conflict",
        DiscoveryUnavailable = "discovery-unavailable",
        Sniffed = "sniffed",
    }
}

named_enum! {
    /// What becomes of bytes that are not HTTP on a port declared as HTTP.
    #[derive(Default)]
    OnMismatch {
        #[default]
        Refuse = "refuse",
        Passthrough = "passthrough",
    }
}

named_enum! {
    /// A protocol recognised on the wire. It serves diagnosis and never changes the handling.
    Protocol {
        Http1 = "http1",
        H2c = "h2c",
        Grpc = "grpc",
        Websocket = "websocket",
        Kafka = "kafka",
        Zookeeper = "zookeeper",
        ZookeeperWord = "zookeeper-4lw",
        ZookeeperElection = "zookeeper-election",
        ZookeeperQuorum = "zookeeper-quorum",
        Tls = "tls",
        Mysql = "mysql",
        Postgres = "postgres",
        Redis = "redis",
        Amqp = "amqp",
        Ssh = "ssh",
        JavaRmi = "java-rmi",
        Memcached = "memcached",
        Mongodb = "mongodb",
        Cassandra = "cassandra",
        Mqtt = "mqtt",
        Nats = "nats",
        Stomp = "stomp",
        Smtp = "smtp",
        Thrift = "thrift",
        Rtsp = "rtsp",
        Sip = "sip",
        ProxyV1 = "proxy-v1",
        ProxyV2 = "proxy-v2",
        Pulsar = "pulsar",
        Ajp = "ajp",
        Fastcgi = "fastcgi",
        Ldap = "ldap",
        Openwire = "openwire",
        OracleTns = "oracle-tns",
        Tds = "tds",
        Imap = "imap",
        Pop3 = "pop3",
        Ftp = "ftp",
        Xmpp = "xmpp",
        Rsync = "rsync",
        Git = "git",
        CassandraInternode = "cassandra-internode",
    }
}

impl Protocol {
    pub fn is_http(self) -> bool {
        matches!(self, Self::Http1 | Self::H2c | Self::Grpc | Self::Websocket)
    }
}

named_enum! {
    /// One end of a connection.
    Side {
        Client = "client",
        Server = "server",
    }
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

/// One value for each end of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Sides<T> {
    pub client: T,
    pub server: T,
}

impl<T> Sides<T> {
    pub fn from_fn(mut make: impl FnMut(Side) -> T) -> Self {
        Self {
            client: make(Side::Client),
            server: make(Side::Server),
        }
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Client => &self.client,
            Side::Server => &self.server,
        }
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Client => &mut self.client,
            Side::Server => &mut self.server,
        }
    }
}

named_enum! {
    /// Who ended a connection.
    Closer {
        Client = "client",
        Server = "server",
        Proxy = "proxy",
    }
}

impl From<Side> for Closer {
    fn from(side: Side) -> Self {
        match side {
            Side::Client => Self::Client,
            Side::Server => Self::Server,
        }
    }
}

named_enum! {
    /// Why a connection ended.
    CloseCause {
        Fin = "fin",
        Reset = "reset",
        PeerLost = "peer-lost",
        ConnectRefused = "connect-refused",
        ConnectTimeout = "connect-timeout",
        ConnectFailed = "connect-failed",
        NoEndpoint = "no-endpoint",
        Loop = "loop",
        NotLocal = "not-local",
        NoKnock = "no-knock",
        Mismatch = "mismatch",
        BadRequest = "bad-request",
        LostFraming = "lost-framing",
        ConnectionLimit = "connection-limit",
        OutOfResources = "out-of-resources",
        Drained = "drained",
        DrainDeadline = "drain-deadline",
        Http2Error = "http2-error",
        BadProxyHeader = "bad-proxy-header",
        TlsFailed = "tls-failed",
        WrongIdentity = "wrong-identity",
        NoCertificate = "no-certificate",
        PeerUnknown = "peer-unknown",
        PlaintextRefused = "plaintext-refused",
        AccessDenied = "access-denied",
        RequestTimeout = "request-timeout",
    }
}

named_enum! {
    /// What the AccessPolicies of a pod make of a connection to it.
    Admittance {
        Allowed = "allowed",
        /// Admitted only because the policies are in `Audit` mode.
        WouldDeny = "would-deny",
        Denied = "denied",
    }
}

/// Why a connection gets no upstream, or an upstream is of no use.
#[derive(Clone, Debug)]
pub struct ConnectError {
    pub by: Closer,
    pub cause: CloseCause,
    pub why: String,
}

impl CloseCause {
    /// The proxy's own refusal.
    pub fn because(self, why: impl Into<String>) -> ConnectError {
        ConnectError {
            by: Closer::Proxy,
            cause: self,
            why: why.into(),
        }
    }
}

named_enum! {
    /// How many upstreams a connection can have.
    Balancing {
        Pinned = "pinned",
        Balanced = "balanced",
        /// The connection would have been balanced, but did not prove itself HTTP in time.
        Unrouted = "unrouted",
    }
}

named_enum! {
    /// Why the proxy answers a balanced request itself.
    LocalErrorCause {
        NoRule = "no-rule",
        InvalidBackend = "invalid-backend",
        NoEndpoint = "no-endpoint",
        Unreachable = "unreachable",
        InvalidRule = "invalid-rule",
        Timeout = "timeout",
        AccessDenied = "access-denied",
    }
}

named_enum! {
    /// What has come of a failed attempt whose rule asks for retries.
    RetryOutcome {
        Retried = "retried",
        NoAttemptLeft = "no-attempt-left",
        NoTimeLeft = "no-time-left",
        OverBudget = "over-budget",
        NotKept = "not-kept",
        ClientGone = "client-gone",
    }
}

named_enum! {
    /// What has come of a request's copy.
    MirrorOutcome {
        Success = "success",
        Failure = "failure",
        Unanswered = "unanswered",
        Dropped = "dropped",
    }
}

impl LocalErrorCause {
    /// The status and its phrase, and the error of RFC 9209.
    pub fn in_http(self) -> (u16, &'static str, &'static str) {
        match self {
            Self::NoRule => (404, "Not Found", "destination_not_found"),
            Self::Timeout => (504, "Gateway Timeout", "http_response_timeout"),
            Self::InvalidBackend | Self::InvalidRule => {
                (500, "Internal Server Error", "proxy_configuration_error")
            }
            Self::AccessDenied => (403, "Forbidden", "http_request_denied"),
            Self::NoEndpoint | Self::Unreachable => {
                (503, "Service Unavailable", "destination_unavailable")
            }
        }
    }

    pub fn proxy_status(self) -> String {
        format!("portwise; error={}; details=\"{self}\"", self.in_http().2)
    }
}
