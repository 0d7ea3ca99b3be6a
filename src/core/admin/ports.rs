//! `/ports`: how a new connection to each known port would be handled, and why.

use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

use crate::core::{
    catalog::Name,
    decide::Declaration,
    model::{PortHandling, Reason},
    route::Routing,
};

/// One element of `/ports`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PortRow {
    /// In the form that `--forward` takes.
    pub target: String,
    pub service: Option<Name>,
    pub port: Option<u16>,
    pub name: Option<String>,
    pub handling: PortHandling,
    pub reason: Reason,
    pub declarations: Box<[Declaration]>,
    pub warnings: Vec<String>,
    pub listeners: Vec<SocketAddr>,
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<IpAddr>,
    pub endpoints: Vec<EndpointRow>,
    #[serde(flatten)]
    pub routing: Routing,
}

#[derive(Serialize)]
pub struct EndpointRow {
    pub address: SocketAddr,
    pub ready: bool,
    pub handling: PortHandling,
    pub reason: Reason,
}
