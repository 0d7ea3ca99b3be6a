//! What the switch tells its driver.

use std::io;

use super::{
    peer::UpstreamId,
    stream::{Stream, StreamId},
};
use crate::core::{
    model::Fault,
    wire::http2::{ErrorCode, ProtocolError},
};

/// How often a request is sent again after a graceful GOAWAY. Under load, a server that ends each
/// connection after some hundred requests can disown the same one many times.
const MAX_DISOWNED: u8 = 32;
/// How often a request is sent again after REFUSED_STREAM, or a GOAWAY with an error.
const MAX_REFUSED: u8 = 3;

pub enum Event<C> {
    /// A request's head has come, and is held.
    Request(StreamId),
    /// A final response's head has come, and is held. While it stays held, this is raised again
    /// when the body begins or ends.
    Response(StreamId),
    /// An upstream has broken off a stream, which is held again.
    Failed(StreamId, Failure),
    /// A stream is over, in whatever way.
    Finished(Box<Stream<C>>),
    /// A malformed or oversized message has been refused.
    Refused(Fault),
    /// An upstream's server has sent SETTINGS.
    Settings(UpstreamId),
    /// An upstream takes no more streams.
    GoingAway(UpstreamId),
}

/// Why an upstream will bring no whole response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The request was never written, or lies above the last stream of a graceful GOAWAY.
    #[error("the server is going away")]
    Disowned,
    /// The server has sent REFUSED_STREAM, or a GOAWAY with an error that leaves the request out.
    #[error("the server has refused the stream")]
    Refused,
    #[error("the server has reset the stream with {0}")]
    Reset(ErrorCode),
    #[error("the response is malformed or too large")]
    Malformed,
    #[error(transparent)]
    Lost(Disconnect),
}

/// Why a connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Disconnect {
    #[error("it closed the connection")]
    Closed,
    #[error("{0}")]
    Io(io::ErrorKind),
    #[error("it sent GOAWAY with {0}")]
    GoAway(ErrorCode),
    #[error("the proxy sent GOAWAY with {0}")]
    Protocol(#[from] ProtocolError),
}

/// Counts how often one request has been sent again because its server has provably not processed
/// it (RFC 9113, section 8.7). No route has to ask for that.
#[derive(Default)]
pub struct Resends {
    disowned: u8,
    refused: u8,
}

impl Resends {
    /// Counts one more, and returns whether `failure` allows it.
    pub fn try_count(&mut self, failure: Failure) -> bool {
        let (count, limit) = match failure {
            Failure::Disowned => (&mut self.disowned, MAX_DISOWNED),
            Failure::Refused => (&mut self.refused, MAX_REFUSED),
            Failure::Reset(_) | Failure::Malformed | Failure::Lost(_) => return false,
        };
        *count = count.saturating_add(1);
        *count <= limit
    }
}
