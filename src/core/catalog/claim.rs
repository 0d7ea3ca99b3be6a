//! What Services and slices declare about one port.

use super::{
    name::Name,
    service::{Kind, Port, Slice, Source},
};

/// What one object declares about one port.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub kind: Kind,
    pub object: &'a Name,
    pub service: Option<&'a Name>,
    pub source: Source,
    pub port: &'a Port,
}

/// Every claim on one address and port.
#[derive(Debug, Default)]
pub struct Claims<'a> {
    pub all: Vec<Claim<'a>>,
    /// Whether the claims are for pods of several namespaces, so that none can be preferred.
    pub contested: bool,
}

impl<'a> Claim<'a> {
    pub(super) fn of_slice(slice: &'a Slice, port: &'a Port) -> Self {
        Self {
            kind: slice.kind,
            object: &slice.name,
            service: slice.service.as_ref(),
            source: slice.source,
            port,
        }
    }

    pub fn app_protocol(&self) -> Option<&'a str> {
        self.port.app_protocol.as_deref()
    }
}
