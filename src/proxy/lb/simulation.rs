//! Plays seeded traffic against model pods on a paused clock, once for each way of balancing, and
//! compares the errors and the tail latency. `cargo test simulation -- --nocapture` prints them.

use std::{
    cell::{Cell, RefCell},
    net::{IpAddr, Ipv4Addr},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use tokio::{
    sync::Semaphore,
    task::{LocalSet, spawn_local},
    time::{Instant, sleep, sleep_until},
};

use super::{Choice, Endpoint, EndpointSet, InFlight};
use crate::core::{hop::NOT_MESHED, route::Backend};

const HOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const SEEDS: u64 = 3;
const REQUESTS: usize = 4000;
/// The mean time that a sound pod works on a request.
const WORK: Duration = Duration::from_millis(40);
const WORKERS: usize = 4;
/// A cold pod joins after this long, and warms up for as long again.
const JOINS_AFTER: Duration = Duration::from_secs(5);
const STREAM_LENGTH: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Portwise,
    RoundRobin,
    LeastRequests,
}

#[derive(Clone, Copy, PartialEq)]
enum Pod {
    Sound,
    /// Ten times as slow at first.
    Cold,
    /// Takes this many times as long.
    Slow(f64),
    /// Fails this share of its requests at once.
    Failing(f64),
    /// Fails a request that would have to wait for a worker.
    Shedding,
}

#[derive(Clone, Copy)]
struct Scenario {
    pods: &'static [Pod],
    sidecars: usize,
    /// The share of the workers' time that the traffic would take if all pods were sound.
    utilisation: f64,
    /// How many requests come at once.
    burst: usize,
    /// The share of requests that are streams. They stay open, and half of them send no head.
    streams: f64,
    /// How many such streams each sidecar has on the first pod from the start.
    old_streams: usize,
}

#[derive(Clone, Copy)]
struct Request {
    at: Duration,
    sidecar: usize,
    work: Duration,
    /// From 0 to 1. It decides whether the request fails, and whether a stream sends a head.
    luck: f64,
    is_stream: bool,
}

/// One client's view of the pods.
struct Sidecar {
    policy: Policy,
    endpoints: Vec<Arc<Endpoint>>,
    set: RefCell<EndpointSet>,
    open: Vec<Cell<usize>>,
    turn: Cell<usize>,
}

struct World {
    scenario: Scenario,
    start: Instant,
    workers: Vec<Semaphore>,
    sidecars: Vec<Sidecar>,
    outcome: RefCell<Outcome>,
}

#[derive(Default)]
struct Outcome {
    errors: usize,
    latencies: Vec<Duration>,
    streams: Vec<usize>,
}

impl Sidecar {
    fn new(policy: Policy, pods: usize) -> Self {
        let endpoint = |port| Arc::new(Endpoint::new((HOST, port).into(), NOT_MESHED));
        let endpoints: Vec<_> = (0..).take(pods).map(endpoint).collect();
        Self {
            policy,
            set: RefCell::new(set_of(&endpoints, None)),
            endpoints,
            open: vec![Cell::new(0); pods],
            turn: Cell::new(fastrand::usize(..pods)),
        }
    }

    /// Chooses among the first `listed` pods.
    fn choose(&self, listed: usize) -> usize {
        let turn = self.turn.get();
        self.turn.set(turn + 1);
        match self.policy {
            Policy::RoundRobin => turn % listed,
            Policy::LeastRequests => {
                let in_turn = (0..listed).map(|step| (turn + step) % listed);
                in_turn.min_by_key(|pod| self.open[*pod].get()).unwrap()
            }
            Policy::Portwise => {
                let mut set = self.set.borrow_mut();
                if set.count() != listed {
                    *set = set_of(&self.endpoints[..listed], Some(&set));
                }
                set.pick(HOST, Choice::ByLoad, &[])
                    .unwrap()
                    .address
                    .port()
                    .into()
            }
        }
    }

    fn start(&self, pod: usize) -> InFlight {
        self.open[pod].update(|count| count + 1);
        self.endpoints[pod].load.start_request()
    }
}

fn set_of(endpoints: &[Arc<Endpoint>], earlier: Option<&EndpointSet>) -> EndpointSet {
    let listed = endpoints
        .iter()
        .map(|endpoint| (endpoint.address, NOT_MESHED))
        .collect();
    let backend = Backend {
        name: "web".into(),
        endpoints: Ok(listed),
        affinity: None,
    };
    EndpointSet::new(backend, earlier, |(address, _)| {
        endpoints[usize::from(address.port())].clone()
    })
}

impl World {
    async fn send(self: Rc<Self>, request: Request) {
        let pods = self.scenario.pods;
        let is_waiting_to_join = pods.contains(&Pod::Cold) && request.at < JOINS_AFTER;
        let sidecar = &self.sidecars[request.sidecar];
        let pod = sidecar.choose(pods.len() - usize::from(is_waiting_to_join));
        if request.is_stream {
            self.outcome.borrow_mut().streams[pod] += 1;
            return self.stream(request, pod).await;
        }
        let sent = Instant::now();
        let mut in_flight = sidecar.start(pod);
        if self.serve(request, pod).await {
            in_flight.answer();
            self.outcome.borrow_mut().latencies.push(sent.elapsed());
        } else {
            in_flight.fail();
            self.outcome.borrow_mut().errors += 1;
        }
        sidecar.open[pod].update(|count| count - 1);
    }

    async fn stream(self: Rc<Self>, request: Request, pod: usize) {
        let mut in_flight = self.sidecars[request.sidecar].start(pod);
        if request.luck < 0.5 {
            sleep(WORK).await;
            in_flight.answer();
        }
        sleep(STREAM_LENGTH).await;
    }

    /// Returns whether the request has succeeded.
    async fn serve(&self, request: Request, pod: usize) -> bool {
        let workers = &self.workers[pod];
        let fails = match self.scenario.pods[pod] {
            Pod::Failing(share) => request.luck < share,
            Pod::Shedding => workers.available_permits() == 0,
            _ => false,
        };
        if fails {
            sleep(Duration::from_millis(1)).await;
            return false;
        }
        let _worker = workers.acquire().await;
        let slowness = match self.scenario.pods[pod] {
            Pod::Slow(factor) => factor,
            Pod::Cold => {
                let age = self.start.elapsed().saturating_sub(JOINS_AFTER);
                (10. - 9. * age.div_duration_f64(JOINS_AFTER)).max(1.)
            }
            _ => 1.,
        };
        sleep(request.work.mul_f64(slowness)).await;
        true
    }
}

impl Scenario {
    const USUAL: Self = Self {
        pods: &[Pod::Sound; 4],
        sidecars: 1,
        utilisation: 0.6,
        burst: 1,
        streams: 0.,
        old_streams: 0,
    };

    /// Bursts arrive at random, and the work for a request is exponentially distributed.
    fn traffic(self, rng: &mut Rng) -> Vec<Request> {
        let exponential = |rng: &mut Rng, mean: Duration| mean.mul_f64(-(1. - rng.f64()).ln());
        let capacity = (self.pods.len() * WORKERS) as f64;
        let gap = WORK.mul_f64(self.burst as f64 / (capacity * self.utilisation));
        let mut at = Duration::ZERO;
        let mut requests = Vec::new();
        while requests.len() < REQUESTS {
            at += exponential(rng, gap);
            let sidecar = rng.usize(..self.sidecars);
            for _ in 0..self.burst {
                let work = exponential(rng, WORK);
                let is_stream = rng.f64() < self.streams;
                requests.push(Request {
                    at,
                    sidecar,
                    work,
                    luck: rng.f64(),
                    is_stream,
                });
            }
        }
        requests
    }

    async fn play(self, policy: Policy, seed: u64) -> Outcome {
        fastrand::seed(seed);
        let pods = self.pods.len();
        let world = Rc::new(World {
            scenario: self,
            start: Instant::now(),
            workers: (0..pods).map(|_| Semaphore::new(WORKERS)).collect(),
            sidecars: (0..self.sidecars)
                .map(|_| Sidecar::new(policy, pods))
                .collect(),
            outcome: RefCell::new(Outcome {
                streams: vec![0; pods],
                ..Outcome::default()
            }),
        });
        let traffic = self.traffic(&mut Rng::with_seed(seed));
        let tasks = LocalSet::new();
        for sidecar in 0..self.sidecars {
            for request in &traffic[..self.old_streams] {
                tasks.spawn_local(world.clone().stream(
                    Request {
                        sidecar,
                        ..*request
                    },
                    0,
                ));
            }
        }
        let arrivals = async {
            for request in traffic {
                if Instant::now() < world.start + request.at {
                    sleep_until(world.start + request.at).await;
                }
                spawn_local(world.clone().send(request));
            }
        };
        tasks.run_until(arrivals).await;
        tasks.await;
        world.outcome.take()
    }

    /// The outcome of all seeds together.
    async fn outcome(self, policy: Policy) -> Outcome {
        let mut total = Outcome::default();
        for seed in 0..SEEDS {
            let outcome = self.play(policy, seed).await;
            total.errors += outcome.errors;
            total.latencies.extend(outcome.latencies);
            total.streams = outcome.streams;
        }
        total.latencies.sort();
        total
    }
}

impl Outcome {
    fn error_rate(&self) -> f64 {
        self.errors as f64 / (self.errors + self.latencies.len()) as f64
    }

    fn p99_millis(&self) -> f64 {
        self.latencies[self.latencies.len() * 99 / 100].as_secs_f64() * 1000.
    }
}

/// Checks that portwise does no worse than round robin, and hardly worse than least requests, with
/// one sidecar and with several. It returns portwise's outcomes.
async fn compare(name: &str, scenario: Scenario) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for sidecars in [1, 8] {
        let scenario = Scenario {
            sidecars,
            ..scenario
        };
        let ours = scenario.outcome(Policy::Portwise).await;
        let round_robin = scenario.outcome(Policy::RoundRobin).await;
        let least = scenario.outcome(Policy::LeastRequests).await;
        let figures = [&ours, &round_robin, &least].map(|each| {
            format!(
                "{:.1}% {:.0} ms",
                100. * each.error_rate(),
                each.p99_millis()
            )
        });
        let row = format!("| {name} | {sidecars} | {} |", figures.join(" | "));
        println!("{row}");
        for (rival, margin) in [(&round_robin, 1.05), (&least, 1.25)] {
            assert!(
                ours.error_rate() <= rival.error_rate() * margin,
                "errors: {row}"
            );
            assert!(
                ours.p99_millis() <= rival.p99_millis() * margin,
                "tail latency: {row}"
            );
        }
        outcomes.push(ours);
    }
    outcomes
}

#[tokio::test(start_paused = true)]
async fn with_equal_pods() {
    compare("Equal pods", Scenario::USUAL).await;
    compare(
        "Equal pods, 90% busy",
        Scenario {
            utilisation: 0.9,
            ..Scenario::USUAL
        },
    )
    .await;
    compare(
        "20 equal pods",
        Scenario {
            pods: &[Pod::Sound; 20],
            ..Scenario::USUAL
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_a_cold_pod() {
    let pods = &[Pod::Sound, Pod::Sound, Pod::Sound, Pod::Cold];
    compare(
        "A cold pod",
        Scenario {
            pods,
            utilisation: 0.5,
            ..Scenario::USUAL
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_a_slow_pod() {
    let pods = &[Pod::Sound, Pod::Sound, Pod::Sound, Pod::Slow(5.)];
    compare(
        "A slow pod",
        Scenario {
            pods,
            utilisation: 0.4,
            ..Scenario::USUAL
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_a_pod_that_fails_everything() {
    let pods = &[Pod::Sound, Pod::Sound, Pod::Sound, Pod::Failing(1.)];
    let scenario = Scenario {
        pods,
        utilisation: 0.3,
        ..Scenario::USUAL
    };
    let outcomes = compare("A failing pod", scenario).await;
    assert!(
        outcomes[0].error_rate() < 0.01,
        "{}",
        outcomes[0].error_rate()
    );
}

#[tokio::test(start_paused = true)]
async fn with_pods_that_fail_now_and_then() {
    let pods = &[Pod::Sound, Pod::Sound, Pod::Sound, Pod::Failing(0.3)];
    compare(
        "A flaky pod",
        Scenario {
            pods,
            utilisation: 0.4,
            ..Scenario::USUAL
        },
    )
    .await;
    let pods = &[Pod::Failing(0.2); 4];
    compare(
        "All flaky alike",
        Scenario {
            pods,
            utilisation: 0.8,
            ..Scenario::USUAL
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_pods_that_shed_load() {
    let pods = &[Pod::Shedding; 4];
    compare(
        "Pods that shed load",
        Scenario {
            pods,
            utilisation: 0.9,
            ..Scenario::USUAL
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_bursts() {
    compare(
        "Bursts of 50",
        Scenario {
            burst: 50,
            utilisation: 0.4,
            ..Scenario::USUAL
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_long_streams() {
    let scenario = Scenario {
        streams: 0.2,
        old_streams: 100,
        utilisation: 0.8,
        ..Scenario::USUAL
    };
    for outcome in compare("Long streams", scenario).await {
        let even = outcome.streams.iter().sum::<usize>() / outcome.streams.len();
        let is_even = outcome
            .streams
            .iter()
            .all(|count| count.abs_diff(even) < even / 3);
        assert!(is_even, "{:?}", outcome.streams);
    }
}
