//! One direction of a stream, after its head.
//!
//! The sender's window is opened only by as much as the receiver has taken: that is the
//! back-pressure. Frames are still taken from the h2 crate at once, since it ends a connection on
//! which many small ones lie unread.

use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use h2::{Reason, RecvStream, SendStream};
use hyper::HeaderMap;

pub struct Body {
    from: RecvStream,
    pub to: SendStream<Bytes>,
    /// No more than the stream's window.
    backlog: BytesMut,
    /// What follows the backlog.
    end: Option<Result<Option<HeaderMap>, h2::Error>>,
    is_finished: bool,
    pub grpc_status: Option<u8>,
}

pub enum Break {
    Sender(h2::Error),
    /// With its code, if it has reset the stream.
    Receiver(Option<Reason>),
}

impl Body {
    /// It `is_finished` if the head has ended the stream.
    pub fn new(from: RecvStream, to: SendStream<Bytes>, is_finished: bool) -> Self {
        Self { from, to, backlog: BytesMut::new(), end: None, is_finished, grpc_status: None }
    }

    /// Not to be called again after an error.
    pub fn poll(&mut self, cx: &mut Context) -> Poll<Result<(), Break>> {
        while !self.is_finished {
            if let Poll::Ready(reset) = self.to.poll_reset(cx) {
                return Poll::Ready(Err(Break::Receiver(reset.ok())));
            }
            // Whatever fails to be sent, the next turn finds the reset behind it.
            if ready!(self.advance(cx))?.is_err() && self.to.poll_reset(cx).is_pending() {
                return Poll::Ready(Err(Break::Receiver(None)));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// The inner error is the receiver's.
    fn advance(&mut self, cx: &mut Context) -> Poll<Result<Result<(), h2::Error>, Break>> {
        if let Err(error) = self.take_in(cx) {
            return Poll::Ready(Ok(Err(error)));
        }
        while !self.backlog.is_empty() {
            self.to.reserve_capacity(self.backlog.len());
            let sent = match self.to.capacity().min(self.backlog.len()) {
                0 => ready!(self.to.poll_capacity(cx))
                    .unwrap_or(Err(Reason::CANCEL.into()))
                    .map(drop),
                room => {
                    let bytes = self.backlog.split_to(room).freeze();
                    self.send(bytes, false)
                }
            };
            if sent.is_err() {
                return Poll::Ready(Ok(sent));
            }
        }
        self.backlog = BytesMut::new();
        if self.is_finished {
            return Poll::Ready(Ok(Ok(())));
        }
        let Some(end) = self.end.take() else { return Poll::Pending };
        let sent = match end.map_err(Break::Sender)? {
            Some(trailers) => {
                self.grpc_status = grpc_status(&trailers);
                self.to.send_trailers(trailers)
            }
            None => self.to.send_data(Bytes::new(), true),
        };
        self.is_finished = sent.is_ok();
        Poll::Ready(Ok(sent))
    }

    fn take_in(&mut self, cx: &mut Context) -> Result<(), h2::Error> {
        while self.end.is_none() && !self.is_finished {
            match self.from.poll_data(cx) {
                Poll::Ready(Some(Ok(bytes))) if self.has_room_for(&bytes) => {
                    self.send(bytes, self.from.is_end_stream())?
                }
                Poll::Ready(Some(Ok(bytes))) => self.backlog.extend_from_slice(&bytes),
                Poll::Ready(Some(Err(error))) => self.end = Some(Err(error)),
                Poll::Ready(None) => match self.from.poll_trailers(cx) {
                    Poll::Ready(end) => self.end = Some(end),
                    Poll::Pending => break,
                },
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    fn has_room_for(&mut self, bytes: &[u8]) -> bool {
        self.backlog.is_empty() && {
            self.to.reserve_capacity(bytes.len());
            self.to.capacity() >= bytes.len()
        }
    }

    fn send(&mut self, bytes: Bytes, is_last: bool) -> Result<(), h2::Error> {
        // The end of the stream gives back what is left.
        if !is_last {
            let _ = self.from.flow_control().release_capacity(bytes.len());
        }
        self.to.send_data(bytes, is_last)?;
        self.is_finished = is_last;
        Ok(())
    }
}

pub fn grpc_status(fields: &HeaderMap) -> Option<u8> {
    fields.get("grpc-status")?.to_str().ok()?.parse().ok()
}
