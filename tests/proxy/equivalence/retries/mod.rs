//! Cancellations, early answers and timeouts under a rule with retries.
//!
//! The control is a client with no proxy that times out and retries by itself, as the rule does.
//! The server must run each request as often, on as many connections, and see each end the same way.

mod h2c;
mod http1;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;

use super::{Transcript, assert_same, seeds};
use crate::{
    harness::{Proxy, slice},
    mesh::Pods,
    routes::route,
    web::service,
};

/// The rule's `backendRequest`.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
/// Long enough for a retry that should not be made to arrive.
const AFTERMATH: Duration = Duration::from_millis(300);
const STEPS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    /// The server answers 503 the first time.
    Busy,
    /// The server never answers the first time.
    Hung,
    /// The server answers 413 after the head, and reads no more.
    TooLarge,
    /// The client closes, or cancels, once the server has the request. The server then drops it.
    GivenUp,
    /// The same, but the server then answers 503.
    GivenUpThenBusy,
    /// The client resets its connection once the server has the request.
    Aborted,
    /// The client stops in the middle of its upload, until the time is up.
    Stalled,
}

const KINDS: [Kind; 8] = [
    Kind::Plain,
    Kind::Busy,
    Kind::Hung,
    Kind::TooLarge,
    Kind::GivenUp,
    Kind::GivenUpThenBusy,
    Kind::Aborted,
    Kind::Stalled,
];

#[derive(Clone, Copy)]
struct Step {
    id: usize,
    kind: Kind,
    upload: usize,
}

/// Who times out and retries.
#[derive(Clone, Copy, PartialEq)]
enum Retrier {
    Client,
    Rule,
}

/// What the server has been given.
#[derive(Clone, Default)]
struct Ledger {
    transcript: Transcript,
    counts: Arc<Mutex<BTreeMap<String, usize>>>,
}

impl Step {
    fn path(self) -> String {
        let kind = KINDS.iter().position(|kind| *kind == self.kind).unwrap();
        format!("/{}/{kind}/{}", self.id, self.upload)
    }

    fn from_path(path: &str) -> Self {
        let numbers: Vec<usize> = path[1..]
            .split('/')
            .map(|part| part.parse().unwrap())
            .collect();
        Self {
            id: numbers[0],
            kind: KINDS[numbers[1]],
            upload: numbers[2],
        }
    }

    /// The transcript's line for a server that has the whole request.
    fn arrival(self) -> String {
        format!("server has all of {self}")
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {}", self.kind, self.id)
    }
}

impl Ledger {
    /// Counts one more of `what`, and returns how many there have been.
    fn count(&self, what: String) -> usize {
        let mut counts = self.counts.lock().unwrap();
        let count = counts.entry(what).or_default();
        *count += 1;
        *count
    }

    fn take(&self) -> BTreeSet<String> {
        std::thread::sleep(AFTERMATH);
        let counts = std::mem::take(&mut *self.counts.lock().unwrap());
        let counts = counts
            .into_iter()
            .map(|(what, count)| format!("{what}: {count}"));
        counts.chain(self.transcript.take()).collect()
    }
}

/// Every kind comes up, in an order and with sizes that follow from the seed.
fn script(seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    let mut kinds: Vec<_> = KINDS.into_iter().cycle().take(STEPS).collect();
    rng.shuffle(&mut kinds);
    let step = |(id, kind)| {
        let upload = if kind == Kind::TooLarge {
            rng.usize(2..8 << 20)
        } else {
            rng.usize(2..30_000)
        };
        Step { id, kind, upload }
    };
    kinds.into_iter().enumerate().map(step).collect()
}

/// Plays each script directly, through one proxy and through a pair with mutual TLS.
fn compare(
    app_protocol: &str,
    server: SocketAddr,
    ledger: &Ledger,
    play: impl Fn(&[Step], SocketAddr, Retrier),
) {
    let rule = format!(
        "{{retry: {{codes: [503], attempts: 3, backoff: 1ms}}, timeouts: {{backendRequest: {}s}}, \
         backendRefs: [{{name: web, port: 80}}]}}",
        ATTEMPT_TIMEOUT.as_secs()
    );
    let objects = service("web", app_protocol, "") + &slice("web", server.port(), app_protocol);
    let manifest = objects + &route("r", &rule);
    let proxy = Proxy::with_manifest(&manifest, &["web:80"], "");
    let pods = Pods::with(&manifest, |_| vec!["web:80".into()]);
    for seed in seeds(0..1) {
        let steps = script(seed);
        play(&steps, server, Retrier::Client);
        let direct = ledger.take();
        for proxy in [&proxy, &pods.client] {
            play(&steps, proxy.listeners[0], Retrier::Rule);
            assert_same(seed, &direct, &ledger.take());
        }
    }
}
