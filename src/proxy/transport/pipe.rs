//! The pipes through which `splice` moves bulk data, shared by the connections of one worker.

use std::{
    cell::{Cell, RefCell},
    os::fd::OwnedFd,
    rc::Rc,
};

use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

/// A worker's pipes. They are made when they are first needed.
pub struct PipePool {
    max_pipes: usize,
    idle: RefCell<Vec<PipeEnds>>,
    lent: Cell<usize>,
    users: Cell<usize>,
}

/// A connection that has used pipes. When a pool's last one goes, so do its pipes.
pub struct PipeUser {
    pool: Rc<PipePool>,
}

/// A pipe on loan. It goes back to the pool if it is empty when dropped.
pub struct Pipe {
    pool: Rc<PipePool>,
    ends: Option<PipeEnds>,
    /// How many bytes the pipe holds.
    pub(super) filled: usize,
}

pub(super) struct PipeEnds {
    pub reader: OwnedFd,
    pub writer: OwnedFd,
}

impl PipePool {
    pub fn new(max_pipes: usize) -> Self {
        Self {
            max_pipes,
            idle: RefCell::default(),
            lent: Cell::new(0),
            users: Cell::new(0),
        }
    }

    pub fn user(self: &Rc<Self>) -> PipeUser {
        self.users.update(|count| count + 1);
        PipeUser { pool: self.clone() }
    }
}

impl PipeUser {
    /// Borrows a pipe. If all are on loan or none can be made, the caller copies instead.
    pub fn borrow(&self) -> Option<Pipe> {
        let pool = &self.pool;
        let ends = match pool.idle.borrow_mut().pop() {
            Some(ends) => ends,
            None if pool.lent.get() < pool.max_pipes => PipeEnds::new()?,
            None => return None,
        };
        pool.lent.update(|count| count + 1);
        Some(Pipe {
            pool: pool.clone(),
            ends: Some(ends),
            filled: 0,
        })
    }
}

impl Drop for PipeUser {
    fn drop(&mut self) {
        self.pool.users.update(|count| count - 1);
        if self.pool.users.get() == 0 {
            self.pool.idle.borrow_mut().clear();
        }
    }
}

impl Pipe {
    pub const CAPACITY: usize = 512 * 1024;

    pub(super) fn ends(&self) -> &PipeEnds {
        self.ends.as_ref().expect("only drop takes the ends")
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.pool.lent.update(|count| count - 1);
        if self.filled == 0 && self.pool.users.get() > 0 {
            self.pool.idle.borrow_mut().extend(self.ends.take());
        }
    }
}

impl PipeEnds {
    fn new() -> Option<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // A user past their pipe allowance gets a small pipe, which is slower but as correct.
        let _ = fcntl_setpipe_size(&reader, Pipe::CAPACITY);
        Some(Self { reader, writer })
    }
}
