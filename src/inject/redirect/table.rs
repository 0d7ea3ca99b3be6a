//! The text of the table while it is written, and the matches that its chains share.

use std::{fmt::Write, mem, ops::RangeInclusive};

use ipnet::IpNet;

use super::rules::Rules;
use crate::core::model::{RedirectFeature, mark::Mark, show_port_range};

pub const SYN: &str = "tcp flags & (syn | ack) == syn";
pub const SYN_ACK: &str = "tcp flags & (syn | ack) == syn | ack";
const NO_SYN: &str = "tcp flags & syn == 0";
/// A tunnel's handshake has this urgent pointer, which means nothing while the URG flag is clear.
pub const TUNNEL_URGENT_POINTER: &str = "0x7077";
/// The conntrack mark of the proxy's connect to the application, from a client's address.
pub const CT_MARK_CLIENT_SOURCE: &str = "0x70770001";
/// The conntrack mark of a tunnel that this pod opens.
pub const CT_MARK_TUNNEL_OUT: &str = "0x70770002";
/// The conntrack mark of a tunnel that this pod accepts.
pub const CT_MARK_TUNNEL_IN: &str = "0x70770003";
/// The conntrack mark of a connect that becomes a tunnel if a sidecar answers it.
pub const CT_MARK_OFFER: &str = "0x70770004";

/// The table `inet portwise` while its chains are written.
pub struct Table<'a> {
    pub rules: &'a Rules,
    features: &'a [RedirectFeature],
    text: String,
    /// The rules that every outgoing packet passes, even a connection's data.
    pub per_packet_rules: Vec<String>,
    /// The filter chains for outgoing handshakes and datagrams.
    postrouting_chains: Vec<&'static str>,
    /// The filter chains for incoming handshakes and datagrams.
    input_chains: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn new(rules: &'a Rules, features: &'a [RedirectFeature]) -> Self {
        Self {
            rules,
            features,
            text: String::new(),
            per_packet_rules: Vec::new(),
            postrouting_chains: Vec::new(),
            input_chains: Vec::new(),
        }
    }

    pub fn has(&self, feature: RedirectFeature) -> bool {
        self.features.contains(&feature)
    }

    /// Hooks the filter chains, and returns the whole table.
    ///
    /// Every packet of the pod pays for each chain that is on a hook, and for each rule that it is
    /// tried against. So there is one chain for each way, which a connection's data leaves at once.
    pub fn finish(mut self) -> String {
        let mut postrouting = mem::take(&mut self.per_packet_rules);
        postrouting.extend(jumps_for_handshakes(&self.postrouting_chains));
        self.base_chain("leaving", "filter hook postrouting priority 0", postrouting);
        let input = jumps_for_handshakes(&self.input_chains);
        self.base_chain("coming", "filter hook input priority 0", input);
        format!("table inet portwise {{\n{}}}\n", self.text)
    }

    /// Adds a set that the rules fill, with at most 65,535 elements.
    pub fn dynamic_set(&mut self, name: &str, definition: &str) {
        let _ = writeln!(
            self.text,
            "  set {name} {{ {definition}; flags dynamic; size 65535; }}"
        );
    }

    /// Adds a chain that filters outgoing handshakes and datagrams.
    pub fn postrouting_filter(
        &mut self,
        name: &'static str,
        rules: impl IntoIterator<Item = String>,
    ) {
        self.postrouting_chains.push(name);
        self.chain(name, rules);
    }

    /// Adds a chain that filters incoming handshakes and datagrams.
    pub fn input_filter(&mut self, name: &'static str, rules: impl IntoIterator<Item = String>) {
        self.input_chains.push(name);
        self.chain(name, rules);
    }

    /// Adds a chain that is attached to a netfilter hook.
    pub fn base_chain(&mut self, name: &str, hook: &str, rules: impl IntoIterator<Item = String>) {
        let mut lines = vec![format!("type {hook}; policy accept;")];
        lines.extend(rules);
        self.chain(name, lines);
    }

    /// Adds a chain that other chains jump to.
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

    /// Matches the rule probes for `mark`: the datagrams with which the proxy asks the rules a
    /// question. Dropping one makes its send fail, which is the answer.
    ///
    /// The match ignores a probe's destination, since a NAT rule of the pod's own may change that.
    pub fn rule_probe(&self, mark: Mark) -> String {
        format!("{} meta l4proto udp", self.marked(mark))
    }

    /// The verdict that turns an inbound SYN away.
    pub fn refusal(&self) -> &'static str {
        if self.has(RedirectFeature::Resets) {
            "reject with tcp reset"
        } else {
            "drop"
        }
    }

    /// The rule that leaves alone what the pod only routes, if the kernel can tell that.
    pub fn skip_routed_traffic(&self) -> Option<String> {
        if !self.has(RedirectFeature::RoutedTraffic) {
            return None;
        }
        Some("fib daddr type != local return".to_owned())
    }

    /// The proxy's ports that other hosts dial themselves.
    pub fn public_ports(&self) -> Vec<u16> {
        let mut ports = vec![self.rules.health_port];
        ports.extend(self.rules.mesh_port);
        ports
    }

    /// The port to which marked tunnels are redirected, if the kernel can mark them.
    pub fn port_for_marked_tunnels(&self) -> Option<u16> {
        if self.has(RedirectFeature::PortTunnels) {
            self.rules.mesh_port
        } else {
            None
        }
    }
}

/// Writes the rules that leave the chain if the port `field` is in one of `ports`. Each range gets
/// its own rule, since nft refuses a set whose elements overlap.
pub fn skip_ports(field: &str, ports: &[RangeInclusive<u16>]) -> Vec<String> {
    ports
        .iter()
        .map(|range| format!("{field} {} return", show_port_range(range)))
        .collect()
}

/// Writes the rules that leave the chain if the address `field`, which is `saddr` or `daddr`, is in
/// one of `cidrs`.
pub fn skip_cidrs(field: &str, cidrs: &[IpNet]) -> Vec<String> {
    let rule = |cidr: &IpNet| match cidr {
        IpNet::V4(_) => format!("ip {field} {cidr} return"),
        IpNet::V6(_) => format!("ip6 {field} {cidr} return"),
    };
    cidrs.iter().map(rule).collect()
}

/// Writes the rules that send every packet but a TCP connection's data through `chains`.
fn jumps_for_handshakes(chains: &[&str]) -> Vec<String> {
    let mut rules = vec![format!("{NO_SYN} return")];
    rules.extend(chains.iter().map(|chain| format!("jump {chain}")));
    rules
}
