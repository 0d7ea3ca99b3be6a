//! Shows on standard error how much of a capture has been read.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use bytesize::ByteSize;

/// On a terminal, one line is overwritten this often.
const TERMINAL_INTERVAL: Duration = Duration::from_millis(250);
/// Anywhere else, a new line is written this often.
const LOG_INTERVAL: Duration = Duration::from_secs(2);

pub struct Progress {
    /// The capture's size, if it is a file.
    size: Option<u64>,
    is_terminal: bool,
    last_shown: Instant,
    has_shown: bool,
}

impl Progress {
    pub fn new(size: Option<u64>) -> Self {
        Self {
            size,
            is_terminal: io::stderr().is_terminal(),
            last_shown: Instant::now(),
            has_shown: false,
        }
    }

    pub fn show(&mut self, position: usize) {
        let interval = if self.is_terminal {
            TERMINAL_INTERVAL
        } else {
            LOG_INTERVAL
        };
        if self.last_shown.elapsed() < interval {
            return;
        }
        let mut line = format!("read {}", ByteSize(position as u64));
        if let Some(size) = self.size {
            line += &format!(" of {}", ByteSize(size));
        }
        let end = if self.is_terminal { '\r' } else { '\n' };
        let _ = write!(io::stderr(), "{line:40}{end}");
        self.last_shown = Instant::now();
        self.has_shown = true;
    }

    pub fn clear(&self) {
        if self.is_terminal && self.has_shown {
            let _ = write!(io::stderr(), "{:40}\r", "");
        }
    }
}
