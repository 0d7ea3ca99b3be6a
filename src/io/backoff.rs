//! Pauses between attempts to reach a server.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A connection that lasted this long was healthy, however it ended.
const HEALTHY_LIFETIME: Duration = Duration::from_secs(5);

/// Exponential backoff: each pause is about twice the last.
#[derive(Default)]
pub struct Backoff {
    last: Duration,
}

impl Backoff {
    /// Waits until the next attempt is due.
    pub async fn pause(&mut self) {
        self.last = (self.last * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        tokio::time::sleep(jittered(self.last)).await;
    }

    /// Starts over if a connection that was made at `began`, and has now ended, lasted a while.
    pub fn reset_if_healthy(&mut self, began: Instant) {
        if began.elapsed() >= HEALTHY_LIFETIME {
            self.reset();
        }
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}

/// From half of `pause` to all of it, so that many clients do not return at one moment.
pub fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.)
}
