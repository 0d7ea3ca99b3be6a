//! Records, metrics and logs.

pub mod log;
mod metrics;
mod record;
mod report;
mod series;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use metrics::Metrics;
pub use record::{Record, Route};
pub use report::Report;

use crate::model::Limits;

/// What all connections report to.
pub struct Observatory {
    pub metrics: Metrics,
    access_log: bool,
    warnings: log::Throttle,
    history: usize,
    records: Mutex<Records>,
}

#[derive(Default)]
struct Records {
    last_id: u64,
    open: BTreeMap<u64, Arc<Record>>,
    /// Oldest first.
    closed: VecDeque<Arc<Record>>,
}

impl Observatory {
    pub fn new(limits: &Limits, access_log: bool) -> Self {
        Self {
            metrics: Metrics::new(limits.metric_series),
            access_log,
            warnings: log::Throttle::default(),
            history: limits.history,
            records: Mutex::default(),
        }
    }

    /// The open and the recently closed connections, by rising id.
    pub fn connections(&self) -> Vec<Arc<Record>> {
        let records = lock(&self.records);
        let mut all: Vec<_> = records.closed.iter().chain(records.open.values()).cloned().collect();
        drop(records);
        all.sort_by_key(|record| record.id);
        all
    }

    pub fn open_connections(&self) -> usize {
        lock(&self.records).open.len()
    }

    fn open(&self, route: Route) -> Arc<Record> {
        let mut records = lock(&self.records);
        records.last_id += 1;
        let record = Arc::new(Record::new(records.last_id, route));
        records.open.insert(record.id, record.clone());
        record
    }

    fn close(&self, id: u64) {
        let mut records = lock(&self.records);
        let record = records.open.remove(&id);
        records.closed.extend(record);
        if records.closed.len() > self.history {
            records.closed.pop_front();
        }
    }
}

/// Nothing here leaves its data half changed, so a panic elsewhere need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
