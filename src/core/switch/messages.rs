//! Takes the heads, bodies, trailers and resets that peers send into their streams.

use std::time::{Duration, Instant};

use super::{
    Switch,
    connections::Shutdown,
    event::{Event, Failure},
    flow::{Data, End},
    peer::{Peers, UpstreamId},
    stream::{Continue, HeldResponse, Place, ResponseHead, Stream, StreamContext, StreamId},
    usage::MAX_WAITING,
};
use crate::core::{
    model::Fault,
    wire::http2::{
        ErrorCode, FieldList, ProtocolError,
        frame::{END_STREAM, Header},
        hpack::{Field, TooLarge},
        message::{self, Malformed, Method, ResponseSummary},
    },
};

const HEAD_TOO_LARGE: u16 = 431;
/// A stream that is cancelled sooner than this, with no response, is a rapid reset. Deadlines are
/// longer, so a client is not cut off because its server is slow.
const RAPID_RESET: Duration = Duration::from_millis(5);

impl From<Malformed> for ErrorCode {
    fn from(_: Malformed) -> Self {
        Self::PROTOCOL_ERROR
    }
}

impl From<TooLarge> for ErrorCode {
    fn from(_: TooLarge) -> Self {
        Self::PROTOCOL_ERROR
    }
}

/// What the client sends.
impl<C: StreamContext> Switch<C> {
    pub(super) fn open_stream(
        &mut self,
        header: Header,
        head: Result<FieldList, TooLarge>,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let id = header.stream;
        self.last_stream = id;
        // A request that crosses the last GOAWAY is not at fault.
        if matches!(self.shutdown, Shutdown::Final { .. }) {
            self.peers
                .reset_client_stream(id, ErrorCode::REFUSED_STREAM);
            return self.charge_reset(now);
        }
        let Ok(head) = head else {
            return self.refuse_large_head(header, now);
        };
        match self.new_stream(header, head, now) {
            Ok(mut stream) => {
                stream.recount(&mut self.usage);
                self.streams.push(id, stream);
                self.events.push_back(Event::Request(id));
                Ok(())
            }
            Err(code) => self.refuse(id, code, now),
        }
    }

    fn new_stream(
        &self,
        header: Header,
        head: FieldList,
        now: Instant,
    ) -> Result<Box<Stream<C>>, ErrorCode> {
        let summary = message::check_request(&head)?;
        if summary.is_extended_connect && !self.peers.offers_extended_connect {
            return Err(ErrorCode::PROTOCOL_ERROR);
        }
        if self.streams.len() >= self.max_streams {
            return Err(ErrorCode::REFUSED_STREAM);
        }
        let client = &self.peers.client;
        let mut stream = Box::new(Stream::new(header.stream, head, summary, now));
        stream.upload.granted = client.own_initial_window.into();
        stream.download.credit = client.initial_window().into();
        if summary.method != Method::Connect {
            stream.upload.promised = summary.content_length;
        }
        if header.has_flag(END_STREAM) {
            stream.is_bodiless = true;
            stream.upload.set_end(End::Plain)?;
        }
        Ok(stream)
    }

    pub(super) fn request_data(
        &mut self,
        id: StreamId,
        data: Data,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let held = self.held_bytes();
        let taken = self.update(id, |stream, peers| {
            stream.upload.admit(data, 0)?;
            stream.context.request_data(data.bytes);
            if data.ends_stream {
                stream.context.request_end(None);
            }
            let mut rest = data.bytes;
            if let Place::Open(upstream, attachment) = &stream.place
                && let Some(upstream) = peers.upstream_mut(*upstream)
            {
                let to = &mut upstream.peer;
                rest = stream.upload.cut_through(rest, to, attachment.wire_id);
            }
            stream.upload.hold(rest, held);
            Ok(())
        });
        match taken {
            Some(Err(code)) => self.refuse(id, code, now),
            _ => Ok(()),
        }
    }

    pub(super) fn request_trailers(
        &mut self,
        id: StreamId,
        header: Header,
        trailers: Result<FieldList, TooLarge>,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let may_wait = self.usage.waiting <= MAX_WAITING;
        let taken = self.update(id, |stream, _| {
            if stream.upload.end.is_some() {
                return Err(ErrorCode::STREAM_CLOSED);
            }
            let trailers = trailers?;
            message::check_request_trailers(&trailers)?;
            if !header.has_flag(END_STREAM) {
                return Err(ErrorCode::PROTOCOL_ERROR);
            }
            if !may_wait {
                return Err(ErrorCode::ENHANCE_YOUR_CALM);
            }
            stream.upload.set_end(End::Trailers(Box::new(trailers)))?;
            if let Some(End::Trailers(trailers)) = &stream.upload.end {
                stream.context.request_end(Some(trailers));
            }
            // No upstream will have the request any more, so its trailers are not kept.
            if stream.upload.is_done {
                stream.upload.discard();
            }
            Ok(())
        });
        match taken {
            Some(Err(code)) => self.refuse(id, code, now),
            _ => Ok(()),
        }
    }

    pub(super) fn client_reset(
        &mut self,
        id: StreamId,
        code: ErrorCode,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let is_rapid = self.update(id, |stream, peers| {
            stream.detach(peers, Some(code));
            stream.is_reset = true;
            !stream.has_response_begun() && now - stream.began < RAPID_RESET
        });
        if is_rapid == Some(true) {
            self.charge_reset(now)?;
        }
        Ok(())
    }

    /// Resets a stream for its client's fault, and cancels it at its upstream.
    pub(super) fn refuse(
        &mut self,
        id: StreamId,
        code: ErrorCode,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        self.events.push_back(Event::Refused(Fault::Http2Request));
        self.reset(id, code);
        self.charge_reset(now)
    }

    fn refuse_large_head(&mut self, header: Header, now: Instant) -> Result<(), ProtocolError> {
        let id = header.stream;
        let head = FieldList::from_iter([Field::status(HEAD_TOO_LARGE)]);
        self.peers.client.writer.headers(id, &head, END_STREAM);
        if !header.has_flag(END_STREAM) {
            self.peers.reset_client_stream(id, ErrorCode::NO_ERROR);
        }
        self.events.push_back(Event::Refused(Fault::Http2Request));
        self.charge_reset(now)
    }

    fn charge_reset(&mut self, now: Instant) -> Result<(), ProtocolError> {
        if self.resets.try_spend(1, now) {
            return Ok(());
        }
        Err(ErrorCode::ENHANCE_YOUR_CALM.because_of("a flood of streams that end in a reset"))
    }

    fn held_bytes(&self) -> usize {
        self.usage.uploads + self.usage.downloads + self.usage.kept
    }
}

/// What a server sends.
impl<C: StreamContext> Switch<C> {
    pub(super) fn response_fields(
        &mut self,
        id: StreamId,
        header: Header,
        fields: Result<FieldList, TooLarge>,
    ) {
        self.take_response_part(id, |stream, peers| match stream.response {
            ResponseHead::Awaited => stream.take_response_head(header, fields?, peers),
            _ => stream.take_response_trailers(header, fields?),
        });
    }

    pub(super) fn response_data(&mut self, upstream: UpstreamId, id: StreamId, data: Data) {
        let held = self.held_bytes();
        self.take_response_part(id, |stream, peers| {
            let Some((client, upstream)) = peers.pair(upstream) else {
                return Ok(());
            };
            if matches!(stream.response, ResponseHead::Awaited) {
                return Err(ErrorCode::PROTOCOL_ERROR);
            }
            let allowed_overdraft = upstream.peer.allowed_overdraft();
            stream.download.admit(data, allowed_overdraft)?;
            let mut rest = data.bytes;
            if stream.has_response_begun() {
                rest = stream.download.cut_through(rest, client, id);
            }
            stream.download.hold(rest, held);
            Ok(())
        });
    }

    /// Applies `take`, which fails with the code to reset the server's stream with. If the response
    /// is held afterwards, the driver is told.
    fn take_response_part(
        &mut self,
        id: StreamId,
        take: impl FnOnce(&mut Stream<C>, &mut Peers) -> Result<(), ErrorCode>,
    ) {
        let taken = self.update(id, |stream, peers| {
            take(stream, peers)?;
            Ok(matches!(stream.response, ResponseHead::Held(_)))
        });
        match taken {
            Some(Ok(true)) => self.events.push_back(Event::Response(id)),
            Some(Err(code)) => self.refuse_response(id, code),
            Some(Ok(false)) | None => {}
        }
    }

    pub(super) fn server_reset(&mut self, id: StreamId, code: ErrorCode) {
        self.fail(id, None, |stream| {
            if code == ErrorCode::REFUSED_STREAM && !stream.is_processed {
                Failure::Refused
            } else {
                Failure::Reset(code)
            }
        });
    }

    /// Resets a stream at its upstream, for that server's fault.
    pub(super) fn refuse_response(&mut self, id: StreamId, code: ErrorCode) {
        self.events.push_back(Event::Refused(Fault::Http2Response));
        self.fail(id, Some(code), |_| Failure::Malformed);
    }

    /// Takes a stream off an upstream that has failed it, with a reset if `code` is given.
    pub(super) fn fail(
        &mut self,
        id: StreamId,
        code: Option<ErrorCode>,
        why: impl FnOnce(&Stream<C>) -> Failure,
    ) {
        let failure = self.update(id, |stream, peers| {
            if matches!(stream.place, Place::Held | Place::Left) {
                return None;
            }
            let failure = why(stream);
            stream.detach(peers, code);
            stream.break_off(failure)
        });
        if let Some(failure) = failure.flatten() {
            self.events.push_back(Event::Failed(id, failure));
        }
    }
}

impl<C: StreamContext> Stream<C> {
    fn take_response_head(
        &mut self,
        header: Header,
        head: FieldList,
        peers: &mut Peers,
    ) -> Result<(), ErrorCode> {
        let summary = message::check_response(&head)?;
        let is_bodiless = header.has_flag(END_STREAM);
        self.is_processed = true;
        if summary.status < 200 {
            if is_bodiless {
                return Err(ErrorCode::PROTOCOL_ERROR);
            }
            self.pass_interim(summary.status, &head, peers);
            return Ok(());
        }
        self.download.promised = self.promised_length(summary);
        if is_bodiless {
            self.download.set_end(End::Plain)?;
        }
        self.response = ResponseHead::Held(HeldResponse {
            head,
            status: summary.status,
            grpc_status: summary.grpc_status,
            is_bodiless,
        });
        Ok(())
    }

    fn pass_interim(&mut self, status: u16, head: &FieldList, peers: &mut Peers) {
        if status == 100 {
            if self.continue_state == Continue::SentEarlier {
                return;
            }
            self.continue_state = Continue::SentInThisAttempt;
        }
        peers.client.writer.headers(self.id(), head, 0);
    }

    /// The length of the body, where `content-length` is that (RFC 9110, section 8.6).
    fn promised_length(&self, response: ResponseSummary) -> Option<u64> {
        match (self.summary.method, response.status) {
            (Method::Head, _) | (Method::Connect, 200..300) | (_, 204 | 304) => None,
            _ => response.content_length,
        }
    }

    fn take_response_trailers(
        &mut self,
        header: Header,
        trailers: FieldList,
    ) -> Result<(), ErrorCode> {
        let grpc_status = message::check_response_trailers(&trailers)?;
        if !header.has_flag(END_STREAM) {
            return Err(ErrorCode::PROTOCOL_ERROR);
        }
        self.download.set_end(End::Trailers(Box::new(trailers)))?;
        let known_status = match &mut self.response {
            ResponseHead::Held(response) => &mut response.grpc_status,
            _ => &mut self.outcome.grpc_status,
        };
        *known_status = grpc_status.or(*known_status);
        Ok(())
    }
}
