//! An HTTP/1 exchange that its rule follows to the end: it has a deadline, a response filter,
//! retries or mirrors.
//!
//! No other request is under way beside it, so all that the client's flow clears is its own.

use std::mem;

use bytes::{Bytes, BytesMut};
use tokio::time::Instant;

use crate::{
    core::{
        model::LocalErrorCause,
        route::{Http1Head, LocalError},
        wire::http1::{Held, HeldResponse, PendingRequest},
    },
    proxy::{
        route::{
            Managed,
            mirror::{KeptBytes, Message},
        },
        telemetry::ConnRecorder,
    },
};

pub struct ManagedExchange {
    pub managed: Box<Managed>,
    pub request: PendingRequest,
    /// What has been sent of the request, for as long as it may be needed.
    kept: Option<KeptBytes>,
    /// Until the response's head has passed, if the rule has to see that.
    held: Option<HeldResponse>,
    /// Whether the client has had a 100. Many cannot take one from each attempt.
    has_continued: bool,
    /// Why the attempt is over, with no byte of its response passed on.
    pub interruption: Option<Interruption>,
}

pub enum Interruption {
    RetryAt(Instant),
    Answer(LocalError),
}

impl ManagedExchange {
    /// `head_length` is that of the head as it is sent.
    pub fn new(mut managed: Box<Managed>, request: PendingRequest, head_length: usize) -> Self {
        // What follows an offer is no body, and an NTLM handshake belongs to its connection.
        if request.offers_switch || request.ties.authenticates {
            managed.attempts.forbid_retries();
            managed.mirrors.clear();
        }
        let is_retriable = managed.attempts.is_retriable();
        Self {
            kept: (is_retriable || !managed.mirrors.is_empty())
                .then(|| KeptBytes::new(head_length)),
            held: (is_retriable || managed.response_filter.is_some()).then(HeldResponse::default),
            has_continued: false,
            interruption: None,
            managed,
            request,
        }
    }

    pub fn keeps_request(&self) -> bool {
        self.kept.is_some()
    }

    pub fn holds_response(&self) -> bool {
        self.held.is_some()
    }

    /// Takes note of bytes of the request that have been cleared.
    pub fn keep(&mut self, bytes: &[u8], is_whole: bool) {
        let Some(kept) = &mut self.kept else { return };
        if !kept.add(bytes) {
            self.managed.attempts.forbid_retries();
            self.managed.mirrors.clear();
        } else if is_whole && !self.managed.mirrors.is_empty() {
            let message = Message::Http1(Bytes::copy_from_slice(kept.bytes()));
            for mirror in mem::take(&mut self.managed.mirrors) {
                mirror.send(message.clone());
            }
        }
        self.forget_unneeded();
    }

    /// Begins another attempt, and returns what it is to be sent at once.
    pub fn rewind(&mut self) -> &[u8] {
        self.held = Some(HeldResponse::default());
        self.kept.as_ref().map_or(&[], KeptBytes::bytes)
    }

    /// Takes the server's bytes while the response is held, and returns those that may pass.
    pub fn hold(&mut self, bytes: &[u8], head_limit: usize, recorder: &ConnRecorder) -> BytesMut {
        let mut passing = BytesMut::new();
        let Some(mut held) = self.held.take() else { return bytes.into() };
        held.extend(bytes);
        loop {
            match held.examine(head_limit) {
                Held::Prelude(length) => passing.unsplit(held.take(length)),
                Held::Continue(length) => {
                    let head = held.take(length);
                    let is_repeat = mem::replace(&mut self.has_continued, true);
                    if !(is_repeat && self.managed.attempts.has_retried()) {
                        passing.unsplit(head);
                    }
                }
                Held::Unfinished => {
                    self.held = Some(held);
                    return passing;
                }
                Held::Foreign => break,
                Held::Head { status, length } => {
                    if let Some(at) = self.managed.attempts.after_status(status, recorder) {
                        self.interruption = Some(Interruption::RetryAt(at));
                        return passing;
                    }
                    if let Some(filter) = &self.managed.response_filter {
                        let mut head = Http1Head::new(&held.take(length));
                        filter.apply(&mut head);
                        passing.extend_from_slice(head.bytes());
                    }
                    break;
                }
            }
        }
        self.managed.attempts.forbid_retries();
        self.forget_unneeded();
        passing.unsplit(held.into_rest());
        passing
    }

    /// Whether the loss of the upstream is the proxy's to deal with, and not to be passed on.
    pub fn absorbs_loss(&self) -> bool {
        self.interruption.is_some()
            || self.held.is_some() && self.managed.attempts.action().rule().retry.is_some()
    }

    /// The upstream has closed or broken before a response's head.
    pub fn lose_upstream(&mut self, recorder: &ConnRecorder) {
        if self.interruption.is_none() {
            let backend = &self.managed.attempts.action().backend_name;
            let why = format!("{backend} has closed the connection with no response");
            self.interrupt(LocalError { cause: LocalErrorCause::Unreachable, why }, recorder);
        }
    }

    /// Ends the attempt: another follows if the rule allows, and otherwise `error` is the answer.
    pub fn interrupt(&mut self, error: LocalError, recorder: &ConnRecorder) {
        self.held = None;
        let retry = self.managed.attempts.after_error(&error, recorder);
        self.interruption = Some(retry.map_or(Interruption::Answer(error), Interruption::RetryAt));
    }

    fn forget_unneeded(&mut self) {
        if !self.managed.attempts.is_retriable() && self.managed.mirrors.is_empty() {
            self.kept = None;
        }
    }
}
