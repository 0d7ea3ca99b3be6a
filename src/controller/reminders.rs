//! Keeps a lasting condition from being logged more than once a minute.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

const INTERVAL: Duration = Duration::from_secs(60);

/// The messages that have been logged within the last minute.
#[derive(Default)]
pub struct Reminders {
    logged_at: HashMap<String, Instant>,
}

impl Reminders {
    /// Logs `message` with `log`, unless that has been done within the last minute.
    pub fn log(&mut self, message: &str, log: impl FnOnce(&str)) {
        if let Some(time) = self.logged_at.get(message)
            && time.elapsed() < INTERVAL
        {
            return;
        }
        self.logged_at.retain(|_, time| time.elapsed() < INTERVAL);
        self.logged_at.insert(message.to_owned(), Instant::now());
        log(message);
    }
}
