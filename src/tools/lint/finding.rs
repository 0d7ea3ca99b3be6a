//! What `portwise check` reports. `docs/tools.md` describes each code.

use std::sync::Arc;

use serde::Serialize;

use crate::core::model::named_enum;

named_enum! {
    Level {
        Error = "error",
        Warning = "warning",
        Info = "info",
    }
}

named_enum! {
    /// Programs match on these names, so none is ever changed.
    Code {
        Unreadable = "unreadable",
        MissingSeparator = "missing-separator",
        InvalidField = "invalid-field",
        InvalidAppProtocol = "invalid-app-protocol",
        UnknownAppProtocol = "unknown-app-protocol",
        AmbiguousAppProtocol = "ambiguous-app-protocol",
        Conflict = "conflict",
        SliceDisagrees = "slice-disagrees",
        IgnoredDeclaration = "ignored-declaration",
        HttpOnKnownPort = "http-on-known-port",
        LoadBalancerTls = "load-balancer-tls",
        LoadBalancerProxyProtocol = "load-balancer-proxy-protocol",
        BadAnnotation = "bad-annotation",
        DuplicateObject = "duplicate-object",
        NoEndpoints = "no-endpoints",
        Undeclared = "undeclared",
        UnsupportedRoute = "unsupported-route",
        UnattachedRoute = "unattached-route",
        InvalidBackend = "invalid-backend",
        ConnectWait = "connect-wait",
        InvalidPolicy = "invalid-policy",
        PolicySelectsNothing = "policy-selects-nothing",
        UnknownAccount = "unknown-account",
        UnknownPort = "unknown-port",
        UnenforcedPolicy = "unenforced-policy",
        Unrendered = "unrendered",
        MeshAssumesHttp = "mesh-assumes-http",
        MeshStalls = "mesh-stalls",
        MeshLosesHttp = "mesh-loses-http",
        MeshIgnoresField = "mesh-ignores-field",
        MeshDropsPort = "mesh-drops-port",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// Absent for an object from a cluster.
    pub file: Option<Arc<str>>,
    pub line: Option<u64>,
    /// `KIND NAMESPACE/NAME`, or the file where no object could be read.
    pub object: String,
    pub level: Level,
    pub code: Code,
    pub message: String,
    pub fix: String,
}

/// A finding that is yet to be told its file and object.
pub struct Remark {
    pub line: u64,
    pub level: Level,
    pub code: Code,
    pub message: String,
    pub fix: String,
}

impl Code {
    /// An error is sure to fail, or to break traffic.
    pub fn level(self) -> Level {
        match self {
            Self::Unreadable
            | Self::MissingSeparator
            | Self::InvalidField
            | Self::InvalidAppProtocol
            | Self::Conflict
            | Self::LoadBalancerTls
            | Self::LoadBalancerProxyProtocol
            | Self::UnsupportedRoute
            | Self::InvalidPolicy
            | Self::Unrendered
            | Self::MeshDropsPort
            | Self::BadAnnotation => Level::Error,
            Self::Undeclared => Level::Info,
            _ => Level::Warning,
        }
    }

    /// Whether it is about the objects themselves, whatever the mesh.
    pub fn holds_for_any_mesh(self) -> bool {
        matches!(
            self,
            Self::Unreadable
                | Self::Unrendered
                | Self::MissingSeparator
                | Self::InvalidField
                | Self::InvalidAppProtocol
                | Self::DuplicateObject
        )
    }

    pub fn at(self, line: u64, message: impl Into<String>, fix: impl Into<String>) -> Remark {
        Remark {
            line,
            level: self.level(),
            code: self,
            message: message.into(),
            fix: fix.into(),
        }
    }
}

impl Remark {
    /// Makes it a warning, unless it `is_sure`.
    pub fn if_sure(self, is_sure: bool) -> Self {
        Self {
            level: if is_sure { self.level } else { Level::Warning },
            ..self
        }
    }
}
