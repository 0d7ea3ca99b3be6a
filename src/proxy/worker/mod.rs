//! What the connections of one thread share. Nothing here is locked, since no other thread has it.

mod events;

use std::{cell::RefCell, rc::Rc, time::Duration};

pub use events::{EventWatch, Events, KEEPALIVE_TICK, WorkerEvent};

use crate::{
    core::{
        config::Config,
        model::{Limits, OnMismatch},
    },
    proxy::{transport::PipePool, tunnel::TunnelPool},
};

const BUFFER_SIZE: usize = 64 * 1024;

/// The settings, buffers, pipes, idle tunnels and events of one worker thread.
pub struct Worker {
    pub limits: Limits,
    pub on_mismatch: OnMismatch,
    pub head_timeout: Duration,
    pub events: Events,
    pub pipes: Rc<PipePool>,
    pub tunnels: Rc<TunnelPool>,
    buffer: RefCell<Box<[u8]>>,
}

impl Worker {
    pub fn new(config: &Config, max_pipes: usize, tunnels: Rc<TunnelPool>, events: Events) -> Self {
        Self {
            limits: config.limits.clone(),
            on_mismatch: config.on_mismatch,
            head_timeout: config.timeouts.head,
            events,
            pipes: Rc::new(PipePool::new(max_pipes)),
            tunnels,
            buffer: RefCell::new(vec![0; BUFFER_SIZE].into()),
        }
    }

    /// Lends the buffer that every relayed byte is read into, for the length of one call.
    pub fn with_buffer<T>(&self, borrower: impl FnOnce(&mut [u8]) -> T) -> T {
        borrower(&mut self.buffer.borrow_mut())
    }
}
