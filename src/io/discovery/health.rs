//! How fresh the state from a live source is.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder},
    metrics::{
        MetricType,
        counter::Counter,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use crate::core::model::lock;

/// The metrics of discovery.
#[derive(Default)]
pub struct Health {
    age: Age,
    pub errors: Counter,
    pub syncs: Counter,
    pub updates: Counter,
    pub subscriptions: Gauge,
    pub socket_balancing: Gauge,
}

/// When one of the source's streams was last heard from.
pub struct Freshness {
    age: Age,
    index: usize,
}

/// The time since the stalest stream was heard from, as a metric.
#[derive(Clone, Debug, Default)]
struct Age {
    last_heard: Arc<Mutex<Vec<Instant>>>,
}

impl Health {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("discovery");
        let help = "Time since the state was last known to be current";
        registry.register("age_seconds", help, self.age.clone());
        let help = "Failures to reach or follow the source";
        registry.register("errors", help, self.errors.clone());
        let help = "Times that a part of the state was fetched afresh";
        registry.register("syncs", help, self.syncs.clone());
        registry.register("updates", "Changes to the state", self.updates.clone());
    }

    /// Registers the gauges that only a sidecar has.
    pub fn register_subscriptions(&self, registry: &mut Registry) {
        let help = "Addresses that the sidecar follows";
        registry.register("discovery_subscriptions", help, self.subscriptions.clone());
        let help = "1 if the network replaces a ClusterIP before the proxy sees it";
        registry.register("socket_load_balancing", help, self.socket_balancing.clone());
    }

    /// The time since the stalest stream was heard from.
    pub fn age(&self) -> Duration {
        self.age.get()
    }

    /// Adds a stream that counts towards the age.
    pub fn add_stream(&self) -> Freshness {
        let mut last_heard = lock(&self.age.last_heard);
        last_heard.push(Instant::now());
        Freshness {
            age: self.age.clone(),
            index: last_heard.len() - 1,
        }
    }
}

impl Freshness {
    /// Notes that the stream's state is current.
    pub fn heard(&self) {
        self.heard_before(Duration::ZERO);
    }

    /// Notes that the source has passed on a state that was `age` old.
    pub fn heard_before(&self, age: Duration) {
        if let Some(then) = Instant::now().checked_sub(age) {
            lock(&self.age.last_heard)[self.index] = then;
        }
    }
}

impl Age {
    fn get(&self) -> Duration {
        match lock(&self.last_heard).iter().min() {
            Some(stalest) => stalest.elapsed(),
            None => Duration::ZERO,
        }
    }
}

impl EncodeMetric for Age {
    fn encode(&self, encoder: MetricEncoder) -> fmt::Result {
        ConstGauge::new(self.get().as_millis() as f64 / 1000.).encode(encoder)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}
