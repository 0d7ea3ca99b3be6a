//! One direction of a stream, after its head.
//!
//! The sender's window is opened only by as much as the receiver has taken and has made new room
//! for: that is the back-pressure. Frames are still taken from the h2 crate at once and joined, so
//! that what is held costs its size in bytes however small they are.

use std::{
    rc::Rc,
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use h2::{Reason, RecvStream, SendStream};
use hyper::HeaderMap;

use super::{
    backlog::Backlog,
    budget::{BodyBudget, Charge, MAX_REPLAYABLE},
    conn::StreamSlot,
    copy::RequestCopy,
    credit::Credit,
    io::BufferedIo,
};
use crate::io::http::grpc_status;

/// The largest body of a request that is sent again.
const MAX_REPLAY_SIZE: usize = 1024 * 1024;
/// A request's last chunk up to this size is queued before there is a window for it, so that it
/// leaves in one packet with the head.
const SMALL_CHUNK: usize = 4096;

pub struct BodyPipe<'a> {
    /// `None` if the head has ended the stream.
    from: Option<RecvStream>,
    direction: &'a BodyBudget,
    /// What the receiver has not been given.
    backlog: Backlog,
    charge: Charge<'a>,
    /// How many bytes the receiver has been given, and the sender has had its window back for.
    given: u64,
    credited: u64,
    uncredited: Charge<'a>,
    end: Option<End>,
    is_sent: bool,
    /// What the receiver has been given, for as long as that can be sent again.
    replay: Option<Replay<'a>>,
    copy: Option<Box<RequestCopy>>,
    pub grpc_status: Option<u8>,
}

struct Replay<'a> {
    bytes: Backlog,
    charge: Charge<'a>,
}

/// How the sender has ended.
enum End {
    Data,
    Trailers(Box<HeaderMap>),
    Broken(Box<h2::Error>),
}

/// Where a body goes.
pub struct BodySink<'s> {
    pub stream: &'s mut SendStream<Chunk>,
    pub credit: &'s Credit,
    /// Whether its socket takes no bytes, so that the h2 crate could only queue them.
    pub is_blocked: bool,
    /// The stream's place on its upstream. Only an upload has one.
    pub slot: Option<&'s Rc<StreamSlot>>,
}

/// The payload of DATA frames.
pub struct Chunk {
    bytes: Bytes,
    /// Keeps the stream's place taken for as long as the h2 crate holds this.
    _slot: Option<Rc<StreamSlot>>,
}

pub enum Break {
    Sender(h2::Error),
    /// The receiver has gone, with its code if it has reset the stream.
    Receiver(Option<Reason>),
}

/// The receiver's errors do not say why; [`BodyPipe::poll`] finds the reset behind them.
impl From<h2::Error> for Break {
    fn from(_: h2::Error) -> Self {
        Self::Receiver(None)
    }
}

impl<'a> BodyPipe<'a> {
    pub fn new(from: RecvStream, direction: &'a BodyBudget) -> Self {
        Self {
            from: if from.is_end_stream() {
                None
            } else {
                Some(from)
            },
            backlog: Backlog::default(),
            direction,
            charge: direction.backlog.charge(0),
            given: 0,
            credited: 0,
            uncredited: direction.uncredited.charge(0),
            end: None,
            is_sent: false,
            replay: None,
            copy: None,
            grpc_status: None,
        }
    }

    /// Whether the head has ended the stream.
    pub fn is_absent(&self) -> bool {
        self.from.is_none()
    }

    /// Whether the receiver has been given all that it will get.
    pub fn is_over(&self) -> bool {
        self.is_sent || self.is_absent()
    }

    /// Whether the sender has sent neither a byte nor its end, as far as it has been read.
    pub fn is_silent(&self) -> bool {
        self.is_empty() && self.end.is_none() && !self.is_absent()
    }

    /// Whether no byte of it has been read.
    pub fn is_empty(&self) -> bool {
        self.given == 0 && self.backlog.is_empty()
    }

    /// Whether only the sender holds it up: the receiver has had all of it, and has room for more.
    pub fn awaits_sender(&self, receivers: &Credit) -> bool {
        let is_open = !self.is_over() && self.end.is_none();
        is_open && self.backlog.is_empty() && receivers.exceeds(self.given)
    }

    /// Gives `copy` all that the sender sends, and sends that at its end.
    pub fn mirror(&mut self, copy: Box<RequestCopy>) {
        if self.is_absent() {
            copy.send(None);
        } else {
            self.copy = Some(copy);
        }
    }

    /// Whether all that has been sent was kept.
    pub fn can_rewind(&self) -> bool {
        self.replay.is_some()
    }

    /// Keeps a copy of what is sent from now on, and charges that to `charge`.
    pub fn keep_for_replay(&mut self, charge: Charge<'a>) {
        self.replay = Some(Replay {
            bytes: Backlog::default(),
            charge,
        });
    }

    pub fn forget_replay(&mut self) {
        self.replay = None;
    }

    /// Goes back to the start, and returns whether all that has been sent was kept.
    pub fn rewind(&mut self) -> bool {
        let Some(Replay { mut bytes, .. }) = self.replay.take() else {
            return false;
        };
        self.given = 0;
        self.uncredited.set(0);
        bytes.push(self.backlog.bytes(), self.direction.backlog.bytes());
        self.backlog = bytes;
        self.charge.set(self.backlog.len());
        self.is_sent = false;
        true
    }

    /// Takes in what the sender has, while there is no receiver.
    pub fn fill(&mut self, cx: &mut Context, sender: &BufferedIo) {
        while let Some(bytes) = self.read(cx, sender) {
            self.backlog.push(&bytes, self.charge.grow(bytes.len()));
        }
    }

    /// Moves the body on. Once it is ready, whatever with, it has nothing more to do.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        sender: &BufferedIo,
        mut sink: BodySink,
    ) -> Poll<Result<(), Break>> {
        if self.is_over() {
            return Poll::Ready(Ok(()));
        }
        let mut outcome = self.advance(cx, sender, &mut sink);
        if !self.is_sent
            && !matches!(outcome, Err(Break::Sender(_)))
            && let Poll::Ready(reset) = sink.stream.poll_reset(cx)
        {
            outcome = Err(Break::Receiver(reset.ok()));
        }
        self.is_sent |= outcome.is_err();
        self.pass_credit(cx, sink.credit);
        self.charge.set(self.backlog.len());
        if self.is_sent {
            Poll::Ready(outcome)
        } else {
            Poll::Pending
        }
    }

    fn advance(
        &mut self,
        cx: &mut Context,
        sender: &BufferedIo,
        sink: &mut BodySink,
    ) -> Result<(), Break> {
        while let Some(bytes) = self.read(cx, sender) {
            if self.backlog.is_empty() && self.may_send(bytes.len(), sink) {
                self.send(bytes, sink)?;
            } else {
                self.backlog.push(&bytes, self.charge.grow(bytes.len()));
            }
        }
        // What a client has cancelled is not delivered. A server's last words are.
        let is_cancelled = sink.slot.is_some() && matches!(self.end, Some(End::Broken(_)));
        while !self.backlog.is_empty() && !is_cancelled {
            if sink.is_blocked {
                return Ok(());
            }
            let length = self.backlog.len();
            let room = if self.may_send(length, sink) {
                length
            } else {
                sink.stream.capacity()
            };
            if room > 0 {
                let bytes = self.backlog.take(room.min(length));
                self.send(bytes, sink)?;
            } else if let Poll::Ready(granted) = sink.stream.poll_capacity(cx) {
                granted.ok_or(Break::Receiver(None))??;
            } else {
                return Ok(());
            }
        }
        if self.is_sent {
            Ok(())
        } else {
            self.send_end(sink)
        }
    }

    /// The sender's next bytes, if it has any now. Notes the end when that comes.
    fn read(&mut self, cx: &mut Context, sender: &BufferedIo) -> Option<Bytes> {
        if self.end.is_some() {
            return None;
        }
        let from = self.from.as_mut()?;
        let ended = match from.poll_data(cx) {
            Poll::Pending => return None,
            Poll::Ready(Some(Ok(bytes))) => {
                if from.is_end_stream() {
                    self.end = Some(End::Data);
                }
                if let Some(copy) = &mut self.copy {
                    let has_room = copy.body.add(&bytes);
                    if !has_room {
                        self.copy = None;
                    }
                }
                self.send_copy();
                return Some(bytes);
            }
            Poll::Ready(Some(Err(error))) => Err(error),
            Poll::Ready(None) => match from.poll_trailers(cx) {
                Poll::Pending => return None,
                Poll::Ready(ended) => ended,
            },
        };
        self.end = Some(match ended {
            Ok(None) => End::Data,
            Ok(Some(mut trailers)) => {
                sender.mark_sensitive(&mut trailers);
                self.grpc_status = grpc_status(&trailers);
                End::Trailers(Box::new(trailers))
            }
            Err(error) => End::Broken(Box::new(error)),
        });
        self.send_copy();
        None
    }

    /// Sends the copy to the mirrors, once the sender has ended. A broken request is not copied.
    fn send_copy(&mut self) {
        let Some(end) = &self.end else { return };
        let Some(copy) = self.copy.take() else { return };
        match end {
            End::Data => copy.send(None),
            End::Trailers(trailers) => copy.send(Some(HeaderMap::clone(trailers))),
            End::Broken(_) => {}
        }
    }

    /// Whether the next `length` bytes may be handed on whole. Asks for a window for them.
    fn may_send(&self, length: usize, sink: &mut BodySink) -> bool {
        if sink.is_blocked {
            return false;
        }
        if sink.slot.is_some() && length <= SMALL_CHUNK && matches!(self.end, Some(End::Data)) {
            return true;
        }
        sink.stream.reserve_capacity(length);
        sink.stream.capacity() >= length
    }

    /// Hands on `bytes`, which come before the backlog.
    fn send(&mut self, bytes: Bytes, sink: &mut BodySink) -> Result<(), Break> {
        if let Some(replay) = &mut self.replay {
            let has_room = replay.add(&bytes);
            if !has_room {
                self.replay = None;
            }
        }
        let is_last = self.backlog.is_empty() && matches!(self.end, Some(End::Data));
        self.given += bytes.len() as u64;
        let slot = if is_last { sink.slot.cloned() } else { None };
        sink.stream
            .send_data(Chunk { bytes, _slot: slot }, is_last)?;
        self.is_sent = is_last;
        Ok(())
    }

    fn send_end(&mut self, sink: &mut BodySink) -> Result<(), Break> {
        match self.end.take() {
            None => return Ok(()),
            Some(End::Broken(error)) => return Err(Break::Sender(*error)),
            Some(End::Data) => {
                self.end = Some(End::Data);
                sink.stream.send_data(Bytes::new().into(), true)?;
            }
            Some(End::Trailers(trailers)) => {
                if self.replay.is_some() {
                    self.end = Some(End::Trailers(trailers.clone()));
                }
                sink.stream.send_trailers(*trailers)?;
            }
        }
        self.is_sent = true;
        Ok(())
    }

    /// Gives the sender its window back for what the receiver has been given, but so that it can
    /// send no more than the receiver has room for.
    fn pass_credit(&mut self, cx: &mut Context, receivers: &Credit) {
        let Some(from) = &mut self.from else {
            return;
        };
        if self.given <= self.credited {
            return;
        }
        let window = u64::from(self.direction.window.get());
        let due = if self.is_sent || self.end.is_some() {
            self.given
        } else {
            let allowed = receivers.total(cx, self.given + window);
            allowed.saturating_sub(window).min(self.given)
        };
        if due > self.credited {
            let _ = from
                .flow_control()
                .release_capacity((due - self.credited) as usize);
            self.credited = due;
        }
        self.uncredited.set((self.given - self.credited) as usize);
    }
}

impl Replay<'_> {
    /// Keeps `bytes` too, and returns whether there was room.
    fn add(&mut self, bytes: &[u8]) -> bool {
        let held = self.charge.grow(bytes.len());
        let fits = self.bytes.len() + bytes.len() <= MAX_REPLAY_SIZE && held <= MAX_REPLAYABLE;
        if fits {
            self.bytes.push(bytes, held);
        }
        fits
    }
}

impl From<Bytes> for Chunk {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, _slot: None }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
