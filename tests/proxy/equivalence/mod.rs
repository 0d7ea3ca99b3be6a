//! Plays random scripts directly and through a balanced port or a tunnel, and compares what each peer saw.
//!
//! A script follows from its seed alone. `PORTWISE_SEEDS=100..200` plays others than the usual.

mod h2c;
mod http1;
mod retries;
mod rough;
mod tunnel;

use std::{
    collections::BTreeSet,
    env,
    net::SocketAddr,
    ops::Range,
    sync::{Arc, Mutex},
};

use fastrand::Rng;

use crate::{
    harness::{Proxy, eventually, slice},
    routes::route,
    web::service,
};

const KIB: usize = 1024;

/// What the peers of one run saw, a line for each thing. Order between clients does not count.
#[derive(Clone, Default)]
struct Transcript(Arc<Mutex<BTreeSet<String>>>);

impl Transcript {
    fn note(&self, line: String) {
        self.0.lock().unwrap().insert(line);
    }

    fn has(&self, line: &str) -> bool {
        self.0.lock().unwrap().contains(line)
    }

    fn wait_for(&self, line: &str) {
        eventually(line, || self.has(line).then_some(()));
    }

    fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("PORTWISE_SEEDS") else {
        return usual;
    };
    let (start, end) = text.split_once("..").expect("START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

fn balance(servers: &[SocketAddr], app_protocol: &str) -> Proxy {
    let slices = servers
        .iter()
        .map(|server| slice("web", server.port(), app_protocol));
    Proxy::with_manifest(&slices.collect::<String>(), &["web:web"], "")
}

/// The same under a rule whose filters, timeout and mirror no peer should notice, unless it looks
/// for the field `filtered`. `more` is added to the rule.
fn balance_under_rule(servers: &[SocketAddr], app_protocol: &str, more: &str) -> Proxy {
    let edits = "{set: [{name: filtered, value: 'yes'}]}";
    let rule = format!(
        "{{filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {edits}}}, \
         {{type: ResponseHeaderModifier, responseHeaderModifier: {edits}}}, \
         {{type: RequestMirror, requestMirror: {{backendRef: {{name: dead, port: 80}}}}}}], \
         timeouts: {{request: 5m}}, backendRefs: [{{name: web, port: 80}}], {more}}}"
    );
    let (socket, dead) = crate::harness::closed_port();
    let slices: String = servers
        .iter()
        .map(|server| slice("web", server.port(), app_protocol))
        .collect();
    let services = service("web", app_protocol, "") + &service("dead", app_protocol, "");
    let manifest =
        services + &slices + &slice("dead", dead.port(), app_protocol) + &route("r", &rule);
    // No server of another test may get that port.
    std::mem::forget(socket);
    Proxy::with_manifest(&manifest, &["web:web"], "")
}

/// A body's size: none, small, or about that of a frame, a buffer, a window or a pipe.
fn size(rng: &mut Rng) -> usize {
    match rng.choice([0, 1, 1, 4, 16, 64, 256, 512]).unwrap() * KIB {
        0 => 0,
        KIB => rng.usize(1..KIB),
        about => about - 40 + rng.usize(..80),
    }
}

/// The bytes of one body. They differ from every other's, and at every offset.
fn content(id: usize, size: usize) -> Vec<u8> {
    let period: Vec<_> = (0..251)
        .map(|index| 0x80 | (index * 7 + id * 13 + id / 9) as u8)
        .collect();
    let mut bytes = period.repeat(size / period.len() + 1);
    bytes.truncate(size);
    bytes
}

fn describe(id: usize, body: &[u8]) -> String {
    let state = if body == content(id, body.len()) {
        "sound"
    } else {
        "corrupt"
    };
    format!("{} {state} bytes", body.len())
}

fn assert_same(seed: u64, direct: &BTreeSet<String>, balanced: &BTreeSet<String>) {
    let only_direct: Vec<_> = direct.difference(balanced).collect();
    let only_balanced: Vec<_> = balanced.difference(direct).collect();
    assert!(
        !direct.is_empty() && direct == balanced,
        "seed {seed}: only directly {only_direct:#?}, only balanced {only_balanced:#?}"
    );
}
