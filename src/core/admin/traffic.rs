//! `/traffic`: what each destination has carried, beside what is declared for it now.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use crate::core::{
    decide::Place,
    model::{PortHandling, Reason},
};

/// The number of connections, by the name of the protocol that they carried.
pub type Carried = BTreeMap<String, u64>;

/// The name for HTTP/1 that a CONNECT or an unknown upgrade has turned into something else. A port
/// that is declared as HTTP relays it, but it is no reason to declare a port as HTTP.
pub const HTTP_TUNNEL: &str = "http-tunnel";
/// The name for bytes of no protocol that the proxy knows.
pub const UNKNOWN_PROTOCOL: &str = "unknown";

/// One element of `/traffic`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub destination: SocketAddr,
    pub handling: PortHandling,
    pub reason: Reason,
    #[serde(default)]
    pub carried: Carried,
    /// Whether a port of this number carried something other than HTTP that `carried` may lack.
    #[serde(default)]
    pub other_before: bool,
    /// The ports of the objects that would have to be edited to change the handling.
    #[serde(default)]
    pub places: Vec<Place>,
}
