//! A token bucket, for what a peer can ask of the switch at no cost to itself.

use std::time::Instant;

/// A bucket holds this many tokens, and two more for each stream that a client may have open. So a
/// client can cancel all of its streams at once, and do so again.
const BASE_CAPACITY: usize = 1000;
/// How many tokens come back each second.
const REFILL_RATE: f32 = 1000.;

pub struct Bucket {
    capacity: f32,
    spent: f32,
    last_spent: Option<Instant>,
}

impl Bucket {
    pub fn for_streams(max_streams: usize) -> Self {
        let capacity = max_streams.saturating_mul(2).saturating_add(BASE_CAPACITY);
        Self {
            capacity: capacity as f32,
            spent: 0.,
            last_spent: None,
        }
    }

    /// Takes `tokens`, and returns whether the bucket had them.
    pub fn try_spend(&mut self, tokens: usize, now: Instant) -> bool {
        if let Some(last) = self.last_spent {
            let refill = (now - last).as_secs_f32() * REFILL_RATE;
            self.spent = (self.spent - refill).max(0.);
        }
        self.last_spent = Some(now);
        self.spent += tokens as f32;
        self.spent <= self.capacity
    }

    /// Puts back `tokens`, for useful work.
    pub fn earn(&mut self, tokens: u8) {
        self.spent = (self.spent - f32::from(tokens)).max(0.);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_burst_empties_it_and_a_steady_trickle_never_does() {
        let mut now = Instant::now();
        let mut bucket = Bucket::for_streams(100);
        for _ in 0..100_000 {
            now += Duration::from_millis(2);
            assert!(bucket.try_spend(1, now));
        }
        now += Duration::from_secs(3600);
        let burst = (0..10_000).take_while(|_| bucket.try_spend(1, now)).count();
        assert_eq!(burst, 1200);
        bucket.earn(8);
        assert!(bucket.try_spend(1, now));
    }
}
