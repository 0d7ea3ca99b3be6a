//! Follows each stream from its request to its end.

use std::{collections::BTreeMap, mem, time::Duration};

use super::{
    frames::{Frames, Item},
    hpack::{Skimmer, Summary},
};
use crate::core::{
    model::{Fault, Handling, Protocol, Side, Sides},
    wire::{Context, Event, Exchange, Request},
};

/// Both directions of an HTTP/2 connection, each from its first byte.
pub struct Observer {
    frames: Sides<Frames>,
    skimmers: Sides<Skimmer>,
    streams: Streams,
}

#[derive(Default)]
struct Streams {
    open: BTreeMap<u32, Stream>,
    highest: u32,
    /// Whether a stream went untracked because too many were open.
    overflowed: bool,
    saw_grpc: bool,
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
            frames: Sides::from_fn(Frames::new),
            skimmers: Sides::default(),
            streams: Streams::default(),
        }
    }
}

impl Observer {
    /// After `Upgrade: h2c`, the request that made the offer goes on as stream 1.
    pub fn upgraded(offer: Option<(Request, Duration)>) -> Self {
        let mut observer = Self::default();
        observer.streams.highest = 1;
        observer
            .streams
            .open
            .extend(offer.map(|(request, started)| (1, Stream::new(request, started))));
        observer
    }

    pub fn feed(&mut self, from: Side, bytes: &[u8], cx: &mut Context) -> Result<(), Fault> {
        let skimmer = &mut self.skimmers[from];
        let streams = &mut self.streams;
        self.frames[from].feed(bytes, cx.limits.head_size, |item| {
            match (from, item) {
                // Every block is read, even on a stream that was reset, to keep the table in step.
                (Side::Client, Item::Headers { stream, block, .. }) => {
                    streams.request(stream, skimmer.read(block, cx)?, cx);
                }
                (
                    Side::Server,
                    Item::Headers {
                        stream,
                        block,
                        end_stream,
                    },
                ) => {
                    streams.response(stream, &skimmer.read(block, cx)?);
                    if end_stream {
                        streams.end(stream, cx);
                    }
                }
                (_, Item::Promise { block }) => drop(skimmer.read(block, cx)?),
                (Side::Server, Item::EndOfData { stream }) | (_, Item::Reset { stream }) => {
                    streams.end(stream, cx);
                }
                (Side::Server, Item::GoAway { last_stream }) => {
                    streams.end_from(last_stream + 1, cx);
                }
                (Side::Client, Item::EndOfData { .. } | Item::GoAway { .. }) => {}
            }
            Ok(())
        })
    }

    pub fn is_idle(&self) -> bool {
        self.streams.open.is_empty()
            && !self.streams.overflowed
            && self.frames.client.is_between_frames()
            && self.frames.server.is_between_frames()
    }

    /// Reports the streams that will not be seen to end.
    pub fn abandon(&mut self, cx: &mut Context) {
        self.streams.end_from(0, cx);
    }
}

impl Streams {
    fn request(&mut self, id: u32, summary: Summary, cx: &mut Context) {
        if id <= self.highest {
            return; // Trailers.
        }
        self.highest = id;
        if summary.is_grpc && !mem::replace(&mut self.saw_grpc, true) {
            (cx.emit)(Event::Observed(Protocol::Grpc));
        }
        if self.open.len() < cx.limits.observed_streams {
            self.open.insert(id, Stream::new(summary.request, cx.now));
        } else if !mem::replace(&mut self.overflowed, true) {
            (cx.emit)(Event::Unobserved(Fault::Streams));
        }
    }

    fn response(&mut self, id: u32, summary: &Summary) {
        if let Some(stream) = self.open.get_mut(&id) {
            stream.status = stream
                .status
                .or(summary.status.filter(|status| *status >= 200));
            stream.grpc_status = summary.grpc_status.or(stream.grpc_status);
        }
    }

    fn end(&mut self, id: u32, cx: &mut Context) {
        if let Some(stream) = self.open.remove(&id) {
            stream.report(cx);
        }
    }

    fn end_from(&mut self, id: u32, cx: &mut Context) {
        self.open
            .split_off(&id)
            .into_values()
            .for_each(|stream| stream.report(cx));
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
