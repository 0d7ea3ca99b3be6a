//! One direction of a stream, after its head.
//!
//! The sender's window is opened only by as much as the receiver has taken: that is the
//! back-pressure. Frames are still taken from the h2 crate at once, since it ends a connection on
//! which many small ones lie unread.

use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use h2::{Reason, RecvStream, SendStream};
use hyper::{HeaderMap, header::HeaderName};

pub struct Body {
    /// `None` once all has been sent.
    from: Option<RecvStream>,
    pub to: SendStream<Bytes>,
    backlog: Option<Box<Backlog>>,
    pub grpc_status: Option<u8>,
}

/// Trailers, if there are any, or the sender's reset.
type End = Result<Option<HeaderMap>, h2::Error>;

/// What the receiver has had no room for.
#[derive(Default)]
struct Backlog {
    /// No more than the stream's window.
    bytes: BytesMut,
    end: Option<End>,
}

pub enum Break {
    Sender(h2::Error),
    /// With its code, if it has reset the stream.
    Receiver(Option<Reason>),
}

/// The receiver's errors do not say why; [`Body::poll`] finds the reset behind them.
impl From<h2::Error> for Break {
    fn from(_: h2::Error) -> Self {
        Self::Receiver(None)
    }
}

impl Body {
    /// There is no `from` if the head has ended the stream.
    pub fn new(from: Option<RecvStream>, to: SendStream<Bytes>) -> Self {
        Self { from, to, backlog: None, grpc_status: None }
    }

    /// Once it is ready, whatever with, it has nothing more to do.
    pub fn poll(&mut self, cx: &mut Context) -> Poll<Result<(), Break>> {
        let Some(mut from) = self.from.take() else { return Poll::Ready(Ok(())) };
        let outcome = self.advance(cx, &mut from);
        if let Ok(false) | Err(Break::Receiver(_)) = outcome
            && let Poll::Ready(reset) = self.to.poll_reset(cx)
        {
            return Poll::Ready(Err(Break::Receiver(reset.ok())));
        }
        if outcome? {
            return Poll::Ready(Ok(()));
        }
        self.from = Some(from);
        Poll::Pending
    }

    /// Returns whether all has been sent.
    fn advance(&mut self, cx: &mut Context, from: &mut RecvStream) -> Result<bool, Break> {
        while self.backlog.as_ref().is_none_or(|it| it.end.is_none()) {
            let end = match from.poll_data(cx) {
                Poll::Pending => break,
                Poll::Ready(Some(Ok(bytes))) if self.backlog.is_none() && from.is_end_stream() => {
                    // One last frame may wait in the h2 crate.
                    self.to.send_data(bytes, true)?;
                    return Ok(true);
                }
                Poll::Ready(Some(Ok(bytes))) => {
                    self.offer(from, bytes)?;
                    continue;
                }
                Poll::Ready(Some(Err(error))) => Err(error),
                Poll::Ready(None) => match from.poll_trailers(cx) {
                    Poll::Pending => break,
                    Poll::Ready(end) => end,
                },
            };
            match &mut self.backlog {
                Some(backlog) => backlog.end = Some(end),
                None => return self.end(end),
            }
        }
        self.catch_up(cx, from)
    }

    fn offer(&mut self, from: &mut RecvStream, bytes: Bytes) -> Result<(), Break> {
        if self.backlog.is_none() && self.room_for(bytes.len()) == bytes.len() {
            return self.send(from, bytes);
        }
        self.backlog.get_or_insert_default().bytes.extend_from_slice(&bytes);
        Ok(())
    }

    fn catch_up(&mut self, cx: &mut Context, from: &mut RecvStream) -> Result<bool, Break> {
        let Some(mut backlog) = self.backlog.take() else { return Ok(false) };
        while !backlog.bytes.is_empty() {
            let room = self.room_for(backlog.bytes.len());
            if room > 0 {
                self.send(from, backlog.bytes.split_to(room).freeze())?;
            } else if let Poll::Ready(granted) = self.to.poll_capacity(cx) {
                granted.ok_or(Break::Receiver(None))??;
            } else {
                self.backlog = Some(backlog);
                return Ok(false);
            }
        }
        backlog.end.map_or(Ok(false), |end| self.end(end))
    }

    fn room_for(&mut self, count: usize) -> usize {
        self.to.reserve_capacity(count);
        self.to.capacity().min(count)
    }

    fn send(&mut self, from: &mut RecvStream, bytes: Bytes) -> Result<(), Break> {
        let _ = from.flow_control().release_capacity(bytes.len());
        Ok(self.to.send_data(bytes, false)?)
    }

    fn end(&mut self, end: End) -> Result<bool, Break> {
        match end.map_err(Break::Sender)? {
            Some(trailers) => {
                self.grpc_status = grpc_status(&trailers);
                self.to.send_trailers(trailers)?;
            }
            None => self.to.send_data(Bytes::new(), true)?,
        }
        Ok(true)
    }
}

pub fn grpc_status(fields: &HeaderMap) -> Option<u8> {
    static NAME: HeaderName = HeaderName::from_static("grpc-status");
    fields.get(&NAME)?.to_str().ok()?.parse().ok()
}
