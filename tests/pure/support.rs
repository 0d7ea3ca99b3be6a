//! An inspector with a notebook, and small builders.

use std::time::Duration;

use portwise::{
    catalog::{Catalog, manifest},
    model::{Fault, Handling, Limits, OnMismatch, PortHandling, Protocol, Side},
    wire::{Context, Event, Exchange, Inspector},
};
use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` says otherwise.
pub fn seeded() -> Config {
    let mut config = Config {
        failure_persistence: None,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(9092);
    }
    config
}

pub fn catalog(yaml: &str) -> Catalog {
    manifest::parse(yaml.as_bytes(), &Limits::default())
        .unwrap()
        .objects
        .into_iter()
        .collect()
}

pub struct Probe {
    pub inspector: Inspector,
    pub events: Vec<Event>,
    port: PortHandling,
    limits: Limits,
}

impl Probe {
    pub fn new(port: PortHandling) -> Self {
        Self::with_limits(port, Limits::default())
    }

    pub fn with_limits(port: PortHandling, limits: Limits) -> Self {
        Self {
            inspector: Inspector::new(port, OnMismatch::Refuse, &limits),
            events: Vec::new(),
            port,
            limits,
        }
    }

    pub fn with(&mut self, step: impl FnOnce(&mut Inspector, &mut Context)) {
        let emit = &mut |event| self.events.push(event);
        let (limits, now) = (&self.limits, Duration::ZERO);
        step(
            &mut self.inspector,
            &mut Context {
                limits,
                now,
                describe_requests: true,
                emit,
            },
        );
    }

    pub fn feed(&mut self, from: Side, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.with(|inspector, cx| inspector.feed(from, bytes, cx));
        }
    }

    /// Feeds `bytes` in pieces of random sizes, from one byte to all of them.
    pub fn feed_split(&mut self, from: Side, mut bytes: &[u8], rng: &mut fastrand::Rng) {
        while !bytes.is_empty() {
            let most = rng
                .choice([1, 8, 100, bytes.len()])
                .unwrap()
                .min(bytes.len());
            self.feed(from, bytes.split_off(..rng.usize(1..=most)).unwrap());
        }
    }

    pub fn handling(&self) -> Handling {
        let last = self.last(|event| {
            if let Event::Handling(it) = event {
                Some(*it)
            } else {
                None
            }
        });
        last.unwrap_or(self.port.initial())
    }

    pub fn observed(&self) -> Option<Protocol> {
        self.last(|event| {
            if let Event::Observed(it) = event {
                Some(*it)
            } else {
                None
            }
        })
    }

    pub fn detail(&self) -> Option<String> {
        self.last(|event| {
            if let Event::Detail(it) = event {
                Some(it.to_string())
            } else {
                None
            }
        })
    }

    pub fn fault(&self) -> Option<Fault> {
        self.last(|event| match event {
            Event::Refused(fault) | Event::Unobserved(fault) => Some(*fault),
            _ => None,
        })
    }

    /// `METHOD PATH STATUS [GRPC-STATUS]` for each finished request.
    pub fn exchanges(&self) -> Vec<String> {
        let line = |Exchange {
                        request,
                        status,
                        grpc_status,
                        ..
                    }: &Exchange| {
            let [method, path] =
                [&request.method, &request.path].map(|it| it.as_deref().unwrap_or("-"));
            let grpc = grpc_status.map(|it| format!(" {it}")).unwrap_or_default();
            format!("{method} {path} {}{grpc}", status.unwrap_or(0))
        };
        let all = self.events.iter();
        all.filter_map(|event| {
            if let Event::Exchange(it) = event {
                Some(line(it))
            } else {
                None
            }
        })
        .collect()
    }

    fn last<T>(&self, pick: impl Fn(&Event) -> Option<T>) -> Option<T> {
        self.events.iter().rev().find_map(pick)
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(future)
}
