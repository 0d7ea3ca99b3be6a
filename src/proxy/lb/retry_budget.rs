//! Keeps the retries to one Service port a small part of its requests, so that they cannot multiply
//! an outage.

use std::sync::Mutex;

use tokio::time::Instant;

use crate::core::model::lock;

/// How many retries each request earns.
const PER_REQUEST: f64 = 0.2;
/// How many each second earns, so that a quiet client can retry at all.
const PER_SECOND: f64 = 10.;
/// How many can be saved up.
const MAX_SAVED: f64 = 100.;

pub struct RetryBudget {
    balance: Mutex<Balance>,
}

struct Balance {
    retries: f64,
    as_of: Instant,
}

impl Default for RetryBudget {
    fn default() -> Self {
        Self {
            balance: Mutex::new(Balance {
                retries: MAX_SAVED,
                as_of: Instant::now(),
            }),
        }
    }
}

impl RetryBudget {
    /// Counts a request whose rule asks for retries.
    pub fn deposit(&self) {
        let mut balance = lock(&self.balance);
        balance.retries = MAX_SAVED.min(balance.retries + PER_REQUEST);
    }

    /// Pays for one retry, if it can.
    pub fn try_withdraw(&self) -> bool {
        let mut balance = lock(&self.balance);
        let now = Instant::now();
        let earned = (now - balance.as_of).as_secs_f64() * PER_SECOND;
        let retries = MAX_SAVED.min(balance.retries + earned);
        let can_pay = retries >= 1.;
        *balance = Balance {
            retries: if can_pay { retries - 1. } else { retries },
            as_of: now,
        };
        can_pay
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn drain(budget: &RetryBudget) -> usize {
        (0..1000).take_while(|_| budget.try_withdraw()).count()
    }

    #[tokio::test(start_paused = true)]
    async fn retries_are_earned_by_requests_and_by_time_up_to_a_limit() {
        let budget = RetryBudget::default();
        assert_eq!(drain(&budget), 100);
        for _ in 0..51 {
            budget.deposit();
        }
        assert_eq!(drain(&budget), 10);
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(drain(&budget), 20);
        tokio::time::advance(Duration::from_secs(3600)).await;
        assert_eq!(drain(&budget), 100);
    }
}
