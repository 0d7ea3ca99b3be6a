//! The text of the table while it is written, and the matches that its chains share.

use std::{fmt::Write, mem, ops::RangeInclusive};

use ipnet::IpNet;

use super::{Feature, Rules};
use crate::core::model::{
    mark::{BEACON, Mark},
    show_port_range,
};

pub const SYN: &str = "tcp flags & (syn | ack) == syn";
pub const SYN_ACK: &str = "tcp flags & (syn | ack) == syn | ack";
const NO_SYN: &str = "tcp flags & syn == 0";
/// A tunnel's handshake has this urgent pointer, which means nothing while the URG flag is clear.
pub const TUNNEL_POINTER: &str = "0x7077";
/// Connection marks: a connect from a client's address, a tunnel that leaves, one that comes, and
/// the offer of one.
pub const FROM_CLIENT: &str = "0x70770001";
pub const TUNNEL_OUT: &str = "0x70770002";
pub const TUNNEL_IN: &str = "0x70770003";
pub const OFFER: &str = "0x70770004";

pub struct Table<'a> {
    pub rules: &'a Rules,
    features: &'a [Feature],
    text: String,
    /// The rules for every packet that leaves.
    pub guards: Vec<String>,
    /// The chains for the packets that leave and for those that come, other than a connection's data.
    leaving: Vec<&'static str>,
    coming: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn new(rules: &'a Rules, features: &'a [Feature]) -> Self {
        Self {
            rules,
            features,
            text: String::new(),
            guards: Vec::new(),
            leaving: Vec::new(),
            coming: Vec::new(),
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// Hooks the filter chains, and returns the whole table.
    ///
    /// Every packet of the pod pays for each chain that is on a hook, and for each rule that it is
    /// tried against. So there is one chain for each way, which a connection's data leaves at once.
    pub fn finish(mut self) -> String {
        let leaving = [mem::take(&mut self.guards), dispatch(&self.leaving)].concat();
        self.hooked_chain("leaving", "filter hook postrouting priority 0", leaving);
        self.hooked_chain(
            "coming",
            "filter hook input priority 0",
            dispatch(&self.coming),
        );
        format!("table inet portwise {{\n{}}}\n", self.text)
    }

    /// Adds a set that the rules fill, with at most 65,535 elements.
    pub fn dynamic_set(&mut self, name: &str, definition: &str) {
        let _ = writeln!(
            self.text,
            "  set {name} {{ {definition}; flags dynamic; size 65535; }}"
        );
    }

    pub fn filter_leaving(&mut self, name: &'static str, rules: impl IntoIterator<Item = String>) {
        self.leaving.push(name);
        self.chain(name, rules);
    }

    pub fn filter_coming(&mut self, name: &'static str, rules: impl IntoIterator<Item = String>) {
        self.coming.push(name);
        self.chain(name, rules);
    }

    pub fn hooked_chain(
        &mut self,
        name: &str,
        hook: &str,
        rules: impl IntoIterator<Item = String>,
    ) {
        self.chain(
            name,
            [format!("type {hook}; policy accept;")]
                .into_iter()
                .chain(rules),
        );
    }

    pub fn chain(&mut self, name: &str, lines: impl IntoIterator<Item = String>) {
        let _ = writeln!(self.text, "  chain {name} {{");
        for line in lines {
            let _ = writeln!(self.text, "    {line}");
        }
        self.text += "  }\n";
    }

    /// Matches the packets of a socket that the proxy has marked.
    pub fn marked(&self, mark: Mark) -> String {
        format!(
            "meta priority 0:{} meta skuid {}",
            mark.priority(),
            self.rules.proxy_uid
        )
    }

    /// Matches the datagrams with which the proxy asks the rules for `mark`.
    pub fn beacon(&self, mark: Mark) -> String {
        format!("{} udp dport {}", self.marked(mark), BEACON.port())
    }

    /// The verdict that turns an inbound SYN away.
    pub fn refusal(&self) -> &'static str {
        if self.has(Feature::Resets) {
            "reject with tcp reset"
        } else {
            "drop"
        }
    }

    /// The rule that leaves alone what the pod only routes, if the kernel can tell that.
    pub fn skip_routed_traffic(&self) -> Option<String> {
        if !self.has(Feature::RoutedTraffic) {
            return None;
        }
        Some("fib daddr type != local return".to_owned())
    }

    /// The proxy's ports that other hosts dial themselves.
    pub fn public_ports(&self) -> Vec<u16> {
        [self.rules.health_port]
            .into_iter()
            .chain(self.rules.mesh_port)
            .collect()
    }

    /// The port to which marked tunnels are redirected, if the kernel can mark them.
    pub fn port_for_marked_tunnels(&self) -> Option<u16> {
        if self.has(Feature::PortTunnels) {
            self.rules.mesh_port
        } else {
            None
        }
    }
}

/// Returns for each range that `field` is in. One rule each, since nft refuses a set whose
/// elements overlap.
pub fn skip_ports(field: &str, ports: &[RangeInclusive<u16>]) -> Vec<String> {
    ports
        .iter()
        .map(|range| format!("{field} {} return", show_port_range(range)))
        .collect()
}

/// Returns for each CIDR that holds the address `field`, which is `saddr` or `daddr`.
pub fn skip_cidrs(field: &str, cidrs: &[IpNet]) -> Vec<String> {
    let rule = |cidr: &IpNet| match cidr {
        IpNet::V4(_) => format!("ip {field} {cidr} return"),
        IpNet::V6(_) => format!("ip6 {field} {cidr} return"),
    };
    cidrs.iter().map(rule).collect()
}

fn dispatch(chains: &[&str]) -> Vec<String> {
    let jumps = chains.iter().map(|chain| format!("jump {chain}"));
    [format!("{NO_SYN} return")]
        .into_iter()
        .chain(jumps)
        .collect()
}
