//! From what a port has carried to what it should declare.
//!
//! Opaque is always right on the wire and HTTP is not. One connection of any other protocol
//! therefore rules HTTP out, and a port that is declared opaque is left alone.

use std::collections::BTreeMap;

use crate::core::{
    admin::{Carried, HTTP_TUNNEL, Traffic},
    decide::Place,
    model::{PortHandling, Protocol},
};

/// The `appProtocol` that one port should get.
pub struct Advice {
    pub place: Place,
    pub value: &'static str,
    pub carried: Carried,
}

/// What all the destinations behind one port have carried.
#[derive(Default)]
struct Observed {
    carried: Carried,
    /// Whether something that `carried` does not show speaks against declaring HTTP.
    rules_out_http: bool,
}

/// One Service port can stand for many destinations, so it is judged by all of them.
pub fn advise(all: &[Traffic]) -> Vec<Advice> {
    let mut by_place = BTreeMap::<_, Observed>::new();
    for traffic in all {
        // Beside a declaration that makes the port opaque, a new one for HTTP would be a conflict.
        let is_opaque = traffic
            .places
            .iter()
            .any(|place| place.handling() == PortHandling::Opaque);
        for place in &traffic.places {
            let observed = by_place.entry(place).or_default();
            observed.rules_out_http |= traffic.other_before || is_opaque;
            for (protocol, count) in &traffic.carried {
                let sum = observed.carried.entry(protocol.clone()).or_default();
                *sum = sum.saturating_add(*count);
            }
        }
    }
    let mut advice = Vec::new();
    for (place, observed) in by_place {
        if let Some(value) = observed.better_value(place.handling()) {
            advice.push(Advice {
                place: place.clone(),
                value,
                carried: observed.carried,
            });
        }
    }
    advice
}

pub fn is_http(protocol: &str) -> bool {
    matches!(protocol.parse::<Protocol>(), Ok(protocol) if protocol.is_http())
}

/// Whether some connection carried what a port that is declared as HTTP would refuse.
pub fn has_other_protocol(carried: &Carried) -> bool {
    carried
        .keys()
        .any(|protocol| !is_http(protocol) && protocol != HTTP_TUNNEL)
}

impl Observed {
    /// The `appProtocol` to set, if what is declared does not fit.
    fn better_value(&self, declared: PortHandling) -> Option<&'static str> {
        if declared == PortHandling::Opaque || self.carried.is_empty() {
            return None;
        }
        if has_other_protocol(&self.carried) {
            return Some("tcp");
        }
        if self.carried.contains_key(HTTP_TUNNEL) {
            return if declared.is_http() {
                None
            } else {
                Some("tcp")
            };
        }
        let has = |protocol: Protocol| self.carried.contains_key(protocol.into_str());
        // Every HTTP kind serves every version, so a declaration changes only if nothing used it.
        let is_declaration_used = match declared {
            PortHandling::H2c => has(Protocol::H2c) || has(Protocol::Grpc),
            PortHandling::Http1 | PortHandling::Websocket => {
                has(Protocol::Http1) || has(Protocol::Websocket)
            }
            PortHandling::Opaque | PortHandling::Sniff => false,
        };
        if self.rules_out_http || is_declaration_used {
            None
        } else if has(Protocol::Websocket) {
            Some("kubernetes.io/ws")
        } else if has(Protocol::Http1) {
            Some("http")
        } else {
            Some("kubernetes.io/h2c")
        }
    }
}
