//! Follows each stream from its request to its end.

use std::time::Duration;

use super::{
    frame_skimmer::{FrameEvent, FrameSkimmer},
    hpack::{BlockSummary, Skimmer},
    id_map::IdMap,
};
use crate::core::{
    model::{Fault, Handling, Protocol, Side, Sides},
    wire::{Context, Event, Exchange, Request},
};

/// Both directions of an HTTP/2 connection, each from its first byte.
pub struct Observer {
    frames: Sides<FrameSkimmer>,
    hpack: Sides<Skimmer>,
    streams: Streams,
}

#[derive(Default)]
struct Streams {
    open: IdMap<Stream>,
    /// The highest stream that the client has opened.
    highest: u32,
    /// Whether a stream went untracked because too many were open.
    has_overflowed: bool,
    has_seen_grpc: bool,
}

struct Stream {
    request: Request,
    started: Duration,
    status: Option<u16>,
    grpc_status: Option<u8>,
}

impl Default for Observer {
    fn default() -> Self {
        Self {
            frames: Sides::from_fn(FrameSkimmer::new),
            hpack: Sides::default(),
            streams: Streams::default(),
        }
    }
}

impl Observer {
    /// After `Upgrade: h2c`, the request that made the offer goes on as stream 1.
    pub fn upgraded(offer: Option<(Request, Duration)>) -> Self {
        let mut observer = Self::default();
        observer.streams.highest = 1;
        if let Some((request, started)) = offer {
            observer.streams.open.push(1, Stream::new(request, started));
        }
        observer
    }

    pub fn feed(&mut self, from: Side, bytes: &[u8], cx: &mut Context) -> Result<(), Fault> {
        let hpack = &mut self.hpack[from];
        let streams = &mut self.streams;
        self.frames[from].feed(bytes, cx.limits.head_size, |event| {
            match (from, event) {
                // Every block is read, even on a stream that was reset, to keep the table in step.
                (Side::Client, FrameEvent::Headers { stream, block, .. }) => {
                    streams.request(stream, hpack.read(block, cx)?, cx);
                }
                (
                    Side::Server,
                    FrameEvent::Headers {
                        stream,
                        block,
                        end_stream,
                    },
                ) => {
                    streams.response(stream, &hpack.read(block, cx)?);
                    if end_stream {
                        streams.end(stream, cx);
                    }
                }
                (_, FrameEvent::Promise { block }) => drop(hpack.read(block, cx)?),
                (Side::Server, FrameEvent::EndOfData { stream })
                | (_, FrameEvent::Reset { stream }) => {
                    streams.end(stream, cx);
                }
                (Side::Server, FrameEvent::GoAway { last_stream }) => {
                    streams.end_above(last_stream, cx);
                }
                (Side::Client, FrameEvent::EndOfData { .. } | FrameEvent::GoAway { .. }) => {}
            }
            Ok(())
        })
    }

    /// Whether no request is under way, so that closing the connection loses nothing.
    pub fn is_idle(&self) -> bool {
        self.streams.open.is_empty()
            && !self.streams.has_overflowed
            && self.frames.client.is_between_frames()
            && self.frames.server.is_between_frames()
    }

    /// Reports the streams that will not be seen to end.
    pub fn abandon(&mut self, cx: &mut Context) {
        self.streams.end_above(0, cx);
    }
}

impl Streams {
    fn request(&mut self, id: u32, summary: BlockSummary, cx: &mut Context) {
        if id <= self.highest {
            return; // Trailers.
        }
        self.highest = id;
        if summary.is_grpc && !self.has_seen_grpc {
            self.has_seen_grpc = true;
            (cx.emit)(Event::Observed(Protocol::Grpc));
        }
        if self.open.len() < cx.limits.observed_streams {
            self.open.push(id, Stream::new(summary.request, cx.now));
        } else if !self.has_overflowed {
            self.has_overflowed = true;
            (cx.emit)(Event::Unobserved(Fault::Streams));
        }
    }

    fn response(&mut self, id: u32, summary: &BlockSummary) {
        let Some(stream) = self.open.get_mut(id) else {
            return;
        };
        // A 1xx is not the response's status.
        if stream.status.is_none() && matches!(summary.status, Some(200..)) {
            stream.status = summary.status;
        }
        if summary.grpc_status.is_some() {
            stream.grpc_status = summary.grpc_status;
        }
    }

    fn end(&mut self, id: u32, cx: &mut Context) {
        if let Some(stream) = self.open.remove(id) {
            stream.report(cx);
        }
    }

    /// Ends all streams after `id`.
    fn end_above(&mut self, id: u32, cx: &mut Context) {
        for stream in self.open.drain_above(id) {
            stream.report(cx);
        }
    }
}

impl Stream {
    fn new(request: Request, started: Duration) -> Self {
        Self {
            request,
            started,
            status: None,
            grpc_status: None,
        }
    }

    fn report(self, cx: &mut Context) {
        (cx.emit)(Event::Exchange(Exchange {
            version: Handling::H2c,
            request: self.request,
            status: self.status,
            grpc_status: self.grpc_status,
            duration: cx.now.saturating_sub(self.started),
        }));
    }
}
