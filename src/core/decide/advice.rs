//! Suggests an `appProtocol` for a port, from what the port has carried.
//!
//! Opaque is always right on the wire and HTTP is not, so one connection of anything else rules
//! HTTP out, and a port that is declared opaque is left alone.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::place::Place;
use crate::core::model::{PortHandling, Protocol, Reason};

/// The number of connections, by the name of what they carried.
pub type Carried = BTreeMap<String, u64>;

/// The name for HTTP/1 that a CONNECT or an unknown upgrade has turned into something else. A port
/// that is declared as HTTP relays it, but it is no reason to declare one so.
pub const TUNNEL: &str = "http-tunnel";

/// One element of `/traffic`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub destination: SocketAddr,
    pub handling: PortHandling,
    pub reason: Reason,
    pub carried: Carried,
    /// Whether a port of this number carried something other than HTTP that `carried` may lack.
    pub other_before: bool,
    pub places: Vec<Place>,
}

/// The `appProtocol` that one port of one object should have.
#[derive(Debug, PartialEq, Eq)]
pub struct Advice {
    pub place: Place,
    pub value: &'static str,
    pub carried: Carried,
}

/// What all the destinations behind one place have carried.
#[derive(Default)]
struct Evidence {
    carried: Carried,
    /// Whether something besides `carried` speaks against declaring HTTP.
    rules_out_http: bool,
}

impl Traffic {
    /// Whether any connection has carried something that did not begin as HTTP.
    pub fn carries_other(&self) -> bool {
        !self.carried.keys().all(|name| began_as_http(name))
    }
}

/// Whether a key of [`Carried`] names a kind of HTTP.
pub fn is_http(name: &str) -> bool {
    name.parse().is_ok_and(Protocol::is_http)
}

/// Suggests a value for each place whose declaration should change. One Service port can stand for
/// many destinations, so it is judged by all of them.
pub fn advise(all: &[Traffic]) -> Vec<Advice> {
    let mut by_place = BTreeMap::<&Place, Evidence>::new();
    for traffic in all {
        // Beside a declaration that makes the port opaque, a new one for HTTP would be a conflict.
        let is_opaque = traffic
            .places
            .iter()
            .any(|place| place.handling() == PortHandling::Opaque);
        for place in &traffic.places {
            let evidence = by_place.entry(place).or_default();
            evidence.rules_out_http |= traffic.other_before || is_opaque;
            for (name, count) in &traffic.carried {
                let sum = evidence.carried.entry(name.clone()).or_default();
                *sum = sum.saturating_add(*count);
            }
        }
    }
    let mut advice = Vec::new();
    for (place, evidence) in by_place {
        if let Some(value) = suggest(place.handling(), &evidence) {
            advice.push(Advice {
                place: place.clone(),
                value,
                carried: evidence.carried,
            });
        }
    }
    advice
}

fn began_as_http(name: &str) -> bool {
    is_http(name) || name == TUNNEL
}

/// The `appProtocol` to set, or `None` if the port is best left as it is `declared`.
fn suggest(declared: PortHandling, evidence: &Evidence) -> Option<&'static str> {
    let carried = &evidence.carried;
    if declared == PortHandling::Opaque || carried.is_empty() {
        return None;
    }
    if !carried.keys().all(|name| is_http(name)) {
        let is_served = declared.is_http() && carried.keys().all(|name| began_as_http(name));
        return if is_served { None } else { Some("tcp") };
    }
    if evidence.rules_out_http {
        return None;
    }
    let has = |protocol: Protocol| carried.contains_key(protocol.as_str());
    // Every HTTP kind serves every version, so a declaration changes only if nothing has used it.
    let is_used = match declared {
        PortHandling::H2c => has(Protocol::H2c) || has(Protocol::Grpc),
        PortHandling::Http1 | PortHandling::Websocket => {
            has(Protocol::Http1) || has(Protocol::Websocket)
        }
        PortHandling::Sniff | PortHandling::Opaque => false,
    };
    if is_used {
        None
    } else if has(Protocol::Websocket) {
        Some("kubernetes.io/ws")
    } else if has(Protocol::Http1) {
        Some("http")
    } else {
        Some("kubernetes.io/h2c")
    }
}
