//! From what a port has carried to what it should declare.
//!
//! Opaque is always right on the wire and HTTP is not, so one connection of anything else rules
//! HTTP out, and a port that is declared opaque is left alone.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::Place;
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

#[derive(Debug, PartialEq, Eq)]
pub struct Advice {
    pub place: Place,
    pub value: &'static str,
    pub carried: Carried,
}

impl Traffic {
    pub fn carries_other(&self) -> bool {
        self.carried
            .keys()
            .any(|name| !is_http(name) && name != TUNNEL)
    }
}

pub fn is_http(name: &str) -> bool {
    name.parse().is_ok_and(Protocol::is_http)
}

/// One Service port can stand for many destinations, so it is judged by all of them.
pub fn advise(all: &[Traffic]) -> Vec<Advice> {
    let mut by_place = BTreeMap::<_, (Carried, bool)>::new();
    for traffic in all {
        // Beside a declaration that makes the port opaque, a new one for HTTP would be a conflict.
        let is_opaque = traffic
            .places
            .iter()
            .any(|it| it.handling() == PortHandling::Opaque);
        for place in &traffic.places {
            let (carried, no_http) = by_place.entry(place).or_default();
            *no_http |= traffic.other_before || is_opaque;
            for (name, count) in &traffic.carried {
                let sum = carried.entry(name.clone()).or_default();
                *sum = sum.saturating_add(*count);
            }
        }
    }
    let each = by_place
        .into_iter()
        .filter_map(|(place, (carried, no_http))| {
            Some(Advice {
                value: value(place.handling(), &carried, no_http)?,
                place: place.clone(),
                carried,
            })
        });
    each.collect()
}

fn value(declared: PortHandling, carried: &Carried, no_http: bool) -> Option<&'static str> {
    if declared == PortHandling::Opaque || carried.is_empty() {
        return None;
    }
    let has_tunnels = carried.contains_key(TUNNEL);
    if has_tunnels
        && declared.is_http()
        && carried.keys().all(|name| is_http(name) || name == TUNNEL)
    {
        return None;
    }
    if !carried.keys().all(|name| is_http(name)) {
        return Some("tcp");
    }
    let has = |protocol: Protocol| carried.contains_key(protocol.as_str());
    let has_http2 = has(Protocol::H2c) || has(Protocol::Grpc);
    // Every HTTP kind serves every version, so a declaration changes only if nothing used it.
    match declared {
        _ if no_http => None,
        PortHandling::H2c if has_http2 => None,
        PortHandling::Http1 | PortHandling::Websocket
            if has(Protocol::Http1) || has(Protocol::Websocket) =>
        {
            None
        }
        _ if has(Protocol::Websocket) => Some("kubernetes.io/ws"),
        _ if has(Protocol::Http1) => Some("http"),
        _ => Some("kubernetes.io/h2c"),
    }
}
