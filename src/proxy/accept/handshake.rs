//! Reads a client's PROXY header, and terminates its TLS.

use std::{future::poll_fn, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{Abort, PortConfig};
use crate::{
    core::{
        model::{CloseCause, Side},
        wire::proxy_header::{self, Ends, HeaderProgress},
    },
    io::pki::{self, Alpn},
    proxy::{
        telemetry::ConnRecorder,
        transport::{Socket, TlsState},
    },
};

/// What a client's handshake has yielded.
#[derive(Default)]
pub struct ClientHandshake {
    pub proxied_ends: Option<Ends>,
    pub tls: Option<Box<TlsState>>,
}

/// Takes what `port` expects before the client's own bytes. `timeout` holds for all of it.
pub async fn run(
    socket: &Socket,
    port: &PortConfig,
    recorder: &mut ConnRecorder<'_>,
    timeout: Duration,
) -> Result<ClientHandshake, Abort> {
    let deadline = Instant::now() + timeout;
    let too_slow = |cause: CloseCause, what| {
        Abort::Handshake(cause.because(format!("the client's {what} took more than {timeout:?}")))
    };
    let mut handshake = ClientHandshake::default();
    if port.accepts_proxy_header {
        let header = timeout_at(deadline, read_proxy_header(socket)).await;
        handshake.proxied_ends =
            header.map_err(|_| too_slow(CloseCause::BadProxyHeader, "PROXY header"))??;
    }
    if let Some(ends) = handshake.proxied_ends {
        recorder.origin(ends.source);
    }
    if let Some(termination) = port.termination() {
        let acceptor = termination.acceptor(Alpn::of(recorder.info().decision.handling));
        let session = timeout_at(deadline, TlsState::accept(socket, acceptor.config())).await;
        let session = session.map_err(|_| too_slow(CloseCause::TlsFailed, "TLS handshake"))?;
        handshake.tls = Some(session.map_err(|error| tls_error(&error))?);
        recorder.tls(Side::Client);
    }
    Ok(handshake)
}

/// Reads the header and no byte past it. A header may name no ends, as a health check's does.
async fn read_proxy_header(socket: &Socket) -> Result<Option<Ends>, Abort> {
    let malformed = |why: String| Abort::Handshake(CloseCause::BadProxyHeader.because(why));
    let mut bytes = Vec::new();
    loop {
        let needed =
            match proxy_header::parse(&bytes).map_err(|error| malformed(error.to_string()))? {
                HeaderProgress::Done(ends) => return Ok(ends),
                HeaderProgress::Needs(needed) => needed,
            };
        let filled = bytes.len();
        bytes.resize(filled + needed, 0);
        match poll_fn(|cx| socket.poll_recv(cx, &mut bytes[filled..])).await {
            Ok(count @ 1..) => bytes.truncate(filled + count),
            _ if filled == 0 => return Err(Abort::Left),
            _ => {
                return Err(malformed(
                    "the client left in the middle of its PROXY header".into(),
                ));
            }
        }
    }
}

fn tls_error(error: &std::io::Error) -> Abort {
    if pki::has_left(error) {
        return Abort::Left;
    }
    let cause = pki::explain(error);
    Abort::Handshake(CloseCause::TlsFailed.because(format!("no TLS with the client: {cause}")))
}
