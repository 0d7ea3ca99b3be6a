//! A peer that is the proxy itself, so that its own answers take the way of all others.

use std::{
    sync::Mutex,
    task::{Context, Poll, Waker},
};

use crate::model::lock;

/// Says its piece, and discards what it is sent.
pub struct Canned(Mutex<State>);

struct State {
    unsaid: Vec<u8>,
    /// Whether FIN follows.
    ends: bool,
    reader: Option<Waker>,
}

impl Canned {
    pub fn new(unsaid: Vec<u8>, ends: bool) -> Self {
        Self(Mutex::new(State { unsaid, ends, reader: None }))
    }

    pub fn poll_recv(&self, cx: &mut Context, buffer: &mut [u8]) -> Poll<usize> {
        let mut state = lock(&self.0);
        if state.unsaid.is_empty() && !state.ends {
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let count = state.unsaid.len().min(buffer.len());
        buffer[..count].copy_from_slice(state.unsaid.drain(..count).as_slice());
        Poll::Ready(count)
    }

    /// Answers FIN with FIN.
    pub fn finish(&self) {
        let mut state = lock(&self.0);
        state.ends = true;
        state.reader.take().into_iter().for_each(Waker::wake);
    }
}
