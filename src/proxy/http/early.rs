//! The upstream that is dialled before the client has spoken, in case its server speaks first.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use crate::{
    core::model::ConnectError,
    io::pki::Alpn,
    proxy::{
        lb::{Connecting, Dial, Endpoint, PooledConn, ServiceClient},
        telemetry::ConnRecorder,
    },
};

pub enum EarlyUpstream<'a> {
    Connecting(Connecting<'a>),
    Connected(PooledConn),
    Failed(ConnectError),
    /// No upstream was dialled, or it was not used in time.
    Absent,
}

/// An upstream that has had no request, or the dial for one.
pub enum NewUpstream<'a> {
    Dial(Dial<'a>),
    Connected(PooledConn),
}

impl<'a> EarlyUpstream<'a> {
    pub fn drive(&mut self, cx: &mut Context, recorder: &mut ConnRecorder) {
        let Self::Connecting(connecting) = self else {
            return;
        };
        match connecting.poll(cx, recorder) {
            Poll::Ready(Ok(connected)) => *self = Self::Connected(connected),
            Poll::Ready(Err(failure)) => *self = Self::Failed(failure),
            Poll::Pending => {}
        }
    }

    /// Hands over the upstream or its dial, if it suits a client of `service` that needs `alpn`.
    /// A failure is not kept: the
    /// endpoint, or its policy, may have changed by the time of the first request.
    pub fn for_requests(self, service: &ServiceClient, alpn: Alpn) -> Option<NewUpstream<'a>> {
        if service.hop_client.preamble.tls.is_some() && service.alpn != alpn {
            return None;
        }
        match self {
            Self::Connected(connected) => Some(NewUpstream::Connected(connected)),
            Self::Connecting(connecting) => connecting.into_dial().map(NewUpstream::Dial),
            Self::Failed(_) | Self::Absent => None,
        }
    }
}

impl NewUpstream<'_> {
    pub fn endpoint(&self) -> &Arc<Endpoint> {
        match self {
            Self::Dial(dial) => &dial.endpoint,
            Self::Connected(connected) => &connected.endpoint,
        }
    }
}
