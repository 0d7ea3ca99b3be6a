//! How busy and how quick an endpoint is.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

/// Differences well below this are noise, and should not tilt the shares.
const FLOOR_MICROS: f64 = 2000.;
/// What a failure counts as at least, or an endpoint that fails at once would draw all requests.
const FAILURE: Duration = Duration::from_millis(250);
/// Even the worse of two gets this share, so that its recovery is noticed.
const LEAST_SHARE: f64 = 1. / 32.;

#[derive(Default)]
pub struct Load {
    calls: AtomicU32,
    /// A moving average.
    micros: AtomicU32,
}

/// A request under way, until it is dropped.
pub struct Call(Arc<Load>);

impl Load {
    pub fn call(self: &Arc<Self>) -> Call {
        self.calls.fetch_add(1, Relaxed);
        Call(self.clone())
    }

    /// The share of requests that this should get in a choice between the two.
    pub fn share_against(&self, other: &Self) -> f64 {
        let [own, other] = [self, other].map(|it| {
            let micros = FLOOR_MICROS + f64::from(it.micros.load(Relaxed));
            micros * (1. + f64::from(it.calls.load(Relaxed)))
        });
        (other / (own + other)).clamp(LEAST_SHARE, 1. - LEAST_SHARE)
    }
}

impl Call {
    pub fn answered(&self, after: Duration, has_failed: bool) {
        let after = if has_failed { after.max(FAILURE) } else { after };
        let micros = u32::try_from(after.as_micros()).unwrap_or(u32::MAX);
        let was = self.0.micros.load(Relaxed);
        // Good news counts double: an endpoint that is avoided has few chances to bring any.
        let parts = if micros < was { 2 } else { 4 };
        self.0.micros.store(was - was / parts + micros / parts, Relaxed);
    }

    /// The caller has given up, or has only got a connection: an answer takes this long at least.
    pub fn waited(&self, span: Duration) {
        if span.as_micros() > self.0.micros.load(Relaxed).into() {
            self.answered(span, false);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busy_the_slow_and_the_failing_get_less_but_never_nothing() {
        let [idle, busy, slow, failing] = [(); 4].map(|()| Arc::new(Load::default()));
        let _calls = [busy.call(), busy.call(), busy.call()];
        for _ in 0..50 {
            slow.call().answered(Duration::MAX, false);
            failing.call().answered(Duration::ZERO, true);
        }
        let shares = [&idle, &busy, &slow, &failing].map(|it| it.share_against(&idle));
        assert_eq!(shares, [0.5, 0.2, LEAST_SHARE, LEAST_SHARE]);
    }
}
