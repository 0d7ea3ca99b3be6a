//! Logging that cannot hold up traffic.

use std::{
    sync::{Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::core::{
    config::{Log, LogFormat, LogLevel},
    model::lock,
};

/// The target of access log lines, which are written whatever the level.
pub const ACCESS: &str = "access";

/// Lines wait here for a slow reader of standard error, and are dropped past this many.
const QUEUED_LINES: usize = 8192;
const WARNINGS_PER_SECOND: u32 = 20;
/// How long the exit waits for a reader of standard error.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_millis(1200);

/// Writes out the lines that are queued when it is dropped.
pub struct FlushOnDrop {
    writer: Option<WorkerGuard>,
}

/// Sends logs to standard error. Dropping the guard writes out what is queued.
pub fn init(settings: Log) -> FlushOnDrop {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(QUEUED_LINES)
        .finish(std::io::stderr());
    let level = match settings.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let filter = Targets::new()
        .with_target("portwise", level)
        .with_target(ACCESS, Level::INFO);
    let lines = fmt::layer().with_writer(writer).with_target(false);
    let lines = match settings.format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
    FlushOnDrop {
        writer: Some(guard),
    }
}

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        // With a full queue, tracing-appender complains on standard output, which may be the same
        // blocked pipe.
        let guard = self.writer.take();
        without_hanging(move || drop(guard));
    }
}

/// Does a last `write` before the exit, but waits for it only so long.
pub fn without_hanging(write: impl FnOnce() + Send + 'static) {
    let (finished, finish) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        write();
        let _ = finished.send(());
    });
    let _ = finish.recv_timeout(LAST_WRITE_TIMEOUT);
}

/// Logs a failure that keeps recurring only once, until it changes or is over.
#[derive(Default)]
pub struct LogOnce {
    last: Option<String>,
}

impl LogOnce {
    /// Calls `write` with `message`, unless that is the message that was written last.
    pub fn log(&mut self, message: String, write: impl FnOnce(&str)) {
        if self.last.as_ref() != Some(&message) {
            write(&message);
            self.last = Some(message);
        }
    }

    /// Notes that the failure is over, so that it is logged again if it comes back.
    pub fn reset(&mut self) {
        self.last = None;
    }
}

/// Keeps a peer that fails in a tight loop from flooding the log. Metrics still count every case.
#[derive(Default)]
pub struct Throttle {
    window: Mutex<Option<Window>>,
}

/// One second of warnings.
struct Window {
    start: Instant,
    count: u32,
}

impl Throttle {
    /// Whether one more warning may be written now.
    pub fn admit(&self) -> bool {
        let now = Instant::now();
        let mut current = lock(&self.window);
        let window = match &mut *current {
            Some(window) if now - window.start < Duration::from_secs(1) => window,
            expired => expired.insert(Window {
                start: now,
                count: 0,
            }),
        };
        window.count += 1;
        window.count <= WARNINGS_PER_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::LogOnce;

    #[test]
    fn a_failure_is_logged_again_only_after_another_or_a_reset() {
        let mut once = LogOnce::default();
        let mut lines = Vec::new();
        for message in ["a", "a", "b", "a", "a"] {
            once.log(message.to_owned(), |line| lines.push(line.to_owned()));
        }
        once.reset();
        once.log("a".to_owned(), |line| lines.push(line.to_owned()));
        assert_eq!(lines, ["a", "b", "a", "a"]);
    }
}
