//! What a proxy has learnt of one endpoint: how busy, how quick, how healthy and how warm it is.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

/// Added to every latency, since differences well below it are noise.
const LATENCY_FLOOR: Duration = Duration::from_millis(10);
/// The latency is about the geometric mean of this many samples.
const LATENCY_SAMPLES: u32 = 16;
/// Two samples in a row that are off by this factor show a change, which is followed quickly.
const LATENCY_SHIFT: f64 = 4.;
/// A request that a later one has overtaken is a quiet stream or a long poll, and no load, once it
/// is this old and [`STREAM_FACTOR`] times the usual latency.
const STREAM_AGE: Duration = Duration::from_millis(250);
const STREAM_FACTOR: f64 = 8.;
/// The weight of one request in the failure rate.
const FAILURE_WEIGHT: f64 = 1. / 16.;
/// What a run of failures that has ended adds to the failure rate, however long it was.
const OUTAGE_WEIGHT: f64 = 0.15;
/// This many failures in a row make an endpoint failing.
const FAILING_STREAK: f64 = 3.;
/// An endpoint that often fails is allowed a longer streak: this much times its failure rate.
const STREAK_PER_RATE: f64 = 8.;
/// An endpoint is cold until it has answered this many requests.
const WARM_AFTER: u32 = 10;
/// A cold endpoint is eased in once it has kept a request waiting for this long. A burst is
/// quicker, and is shared evenly.
const COLD_WAIT: Duration = Duration::from_millis(100);

/// One endpoint's record: its outstanding requests, its latency and its failures.
///
/// Each request takes a [`Ticket`] from [`start`](Self::start), and hands it back to `answer`,
/// `abandon` or `withdraw`. Its outcome is counted apart from that, by `succeed` or `fail`.
#[derive(Default)]
pub struct Load {
    /// The requests that wait for their response's head, oldest first.
    unanswered: BTreeSet<Ticket>,
    next_serial: u32,
    latency: Latency,
    /// The share of requests that have failed, before the present streak.
    failure_rate: f64,
    /// How many requests have failed since the last success.
    streak: u32,
    /// The responses since the endpoint was new or last failing.
    answers: u32,
    /// How often the endpoint has been passed over in its turn since its last request.
    missed_turns: u32,
    /// How many probes the endpoint has had since its last success.
    probes: u32,
    is_probe_due: bool,
}

/// One request, or one connect, of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub sent: Instant,
    serial: u32,
}

/// An endpoint's load at one moment, to compare with others'.
#[derive(Clone, Copy, Debug)]
pub struct LoadSnapshot {
    pub unanswered: usize,
    /// The mean latency in seconds, with the floor added. `None` until the first answer.
    pub latency: Option<f64>,
    pub failure_rate: f64,
    pub is_failing: bool,
    /// From 1 for an endpoint that has answered nothing to 0 for a warm one.
    pub coldness: f64,
    /// Whether the endpoint has kept a request waiting for longer than a burst takes.
    pub keeps_waiting: bool,
}

/// A moving geometric mean, which one outlier hardly moves.
#[derive(Default)]
struct Latency {
    seconds: f64,
    samples: u32,
    /// The latest sample, as a multiple of the mean before it.
    last_ratio: f64,
}

impl Load {
    /// Notes that a request has been sent, or a connect has begun.
    pub fn start(&mut self, now: Instant) -> Ticket {
        if self.is_probe_due {
            self.is_probe_due = false;
            self.probes = self.probes.saturating_add(1);
        }
        self.missed_turns = 0;
        let ticket = Ticket {
            sent: now,
            serial: self.next_serial,
        };
        self.next_serial = self.next_serial.wrapping_add(1);
        self.unanswered.insert(ticket);
        ticket
    }

    /// Notes a response head that shows no failure. The body is no load, however long it lasts.
    pub fn answer(&mut self, ticket: Ticket, now: Instant) {
        let was_counted = self.unanswered.remove(&ticket);
        if was_counted {
            self.latency.add(now - ticket.sent);
        }
        if !self.is_failing() {
            self.answers = self.answers.saturating_add(1);
            self.probes = 0;
        }
        self.forget_streams_before(ticket, now);
    }

    /// Stops counting the old requests that `ticket` has overtaken, which are streams or long
    /// polls.
    fn forget_streams_before(&mut self, ticket: Ticket, now: Instant) {
        let stream_age = STREAM_AGE
            .as_secs_f64()
            .max(STREAM_FACTOR * self.latency.seconds);
        while let Some(oldest) = self.unanswered.first()
            && *oldest < ticket
            && (now - oldest.sent).as_secs_f64() > stream_age
        {
            self.unanswered.pop_first();
        }
    }

    /// Notes a wait that has ended with no response. That can show an endpoint to be slow, but not
    /// quick.
    pub fn abandon(&mut self, ticket: Ticket, now: Instant) {
        let waited = now - ticket.sent;
        let was_counted = self.unanswered.remove(&ticket);
        if was_counted && self.latency.is_exceeded_by(waited) {
            self.latency.add(waited);
        }
    }

    /// Notes a wait whose end says nothing about the endpoint.
    pub fn withdraw(&mut self, ticket: Ticket) {
        self.unanswered.remove(&ticket);
    }

    /// Counts a success, which ends any streak of failures.
    pub fn succeed(&mut self) {
        let streak_weight = if self.is_failing() {
            OUTAGE_WEIGHT
        } else {
            f64::from(self.streak) * FAILURE_WEIGHT
        };
        self.failure_rate += (1. - self.failure_rate) * streak_weight;
        self.failure_rate -= self.failure_rate * FAILURE_WEIGHT;
        self.streak = 0;
        self.probes = 0;
    }

    /// Counts a failure.
    pub fn fail(&mut self) {
        self.streak = self.streak.saturating_add(1);
        if self.is_failing() {
            self.answers = 0;
        }
    }

    /// Whether more requests have failed in a row than chance explains.
    pub fn is_failing(&self) -> bool {
        f64::from(self.streak) >= (FAILING_STREAK + STREAK_PER_RATE * self.failure_rate).floor()
    }

    /// Notes that the endpoint was passed over in its turn, and returns whether it is to get the
    /// request all the same, as a probe. Each probe that brings no success doubles the `patience`,
    /// up to `limit`.
    pub fn miss_turn(&mut self, patience: u32, limit: u32) -> bool {
        self.missed_turns = self.missed_turns.saturating_add(1);
        let patience = patience
            .saturating_mul(2_u32.saturating_pow(self.probes))
            .min(limit);
        self.is_probe_due = self.missed_turns >= patience;
        self.is_probe_due
    }

    /// Whether the endpoint has been chosen for a probe that has not started.
    pub fn is_probe_due(&self) -> bool {
        self.is_probe_due
    }

    pub fn snapshot(&self, now: Instant) -> LoadSnapshot {
        LoadSnapshot {
            unanswered: self.unanswered.len(),
            latency: self.latency.mean(),
            failure_rate: self.failure_rate,
            is_failing: self.is_failing(),
            coldness: f64::from(WARM_AFTER.saturating_sub(self.answers)) / f64::from(WARM_AFTER),
            keeps_waiting: matches!(self.unanswered.first(), Some(oldest) if now - oldest.sent > COLD_WAIT),
        }
    }
}

impl Latency {
    fn mean(&self) -> Option<f64> {
        if self.samples == 0 {
            None
        } else {
            Some(self.seconds)
        }
    }

    fn is_exceeded_by(&self, span: Duration) -> bool {
        (span + LATENCY_FLOOR).as_secs_f64() > self.seconds.max(2. * LATENCY_FLOOR.as_secs_f64())
    }

    fn add(&mut self, span: Duration) {
        let sample = (span + LATENCY_FLOOR).as_secs_f64();
        self.samples = LATENCY_SAMPLES.min(self.samples + 1);
        if self.samples == 1 {
            self.seconds = sample;
            self.last_ratio = 1.;
            return;
        }
        let ratio = sample / self.seconds;
        let is_slower = ratio.min(self.last_ratio) > LATENCY_SHIFT;
        let is_quicker = ratio.max(self.last_ratio) < 1. / LATENCY_SHIFT;
        if is_slower || is_quicker {
            self.samples = 2;
        }
        self.seconds *= ratio.powf(1. / f64::from(self.samples));
        self.last_ratio = ratio;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK: Duration = Duration::from_millis(1);

    fn exchange(load: &mut Load, now: Instant, latency: Duration) {
        let ticket = load.start(now);
        load.answer(ticket, now + latency);
        load.succeed();
    }

    #[test]
    fn a_silent_stream_stops_counting_once_it_is_overtaken_and_is_never_timed() {
        let mut load = Load::default();
        let start = Instant::now();
        let stream = load.start(start);
        let later = start + Duration::from_secs(60);
        assert_eq!(load.snapshot(later).unanswered, 1);
        exchange(&mut load, later, QUICK);
        assert_eq!(load.snapshot(later).unanswered, 0);
        let latency = load.snapshot(later).latency;
        load.answer(stream, later + Duration::from_secs(3600));
        assert_eq!(load.snapshot(later).latency, latency);
    }

    #[test]
    fn one_outlier_hardly_moves_the_latency_and_a_change_is_soon_followed() {
        let mut load = Load::default();
        let now = Instant::now();
        for _ in 0..50 {
            exchange(&mut load, now, QUICK);
        }
        exchange(&mut load, now, Duration::from_secs(30));
        assert!(load.snapshot(now).latency < Some(0.02));
        for _ in 0..4 {
            exchange(&mut load, now, Duration::from_secs(1));
        }
        assert!(load.snapshot(now).latency > Some(0.3));
    }

    #[test]
    fn three_failures_in_a_row_make_it_failing_and_one_success_brings_it_back_cold() {
        let mut load = Load::default();
        let now = Instant::now();
        for _ in 0..50 {
            exchange(&mut load, now, QUICK);
        }
        for failures in 0..100 {
            assert_eq!(load.is_failing(), failures >= 3);
            load.fail();
        }
        exchange(&mut load, now, QUICK);
        let snapshot = load.snapshot(now);
        assert!(!snapshot.is_failing && snapshot.coldness == 1. && snapshot.failure_rate < 0.2);
    }
}
