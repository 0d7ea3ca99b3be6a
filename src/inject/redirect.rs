//! The nftables rules that send a pod's TCP traffic to the proxy, and hide the proxy from the pod.
//!
//! `docs/sidecars.md` explains each part.

use std::{fmt::Write, mem, ops::RangeInclusive};

use ipnet::IpNet;

use crate::core::model::{
    Capability,
    mark::{BEACON, Mark},
    show_port_range,
    sidecar::{Installer, MeshPortAccess, SourceAddress},
};

/// Naming the table first makes the delete succeed whether or not it was there. nft applies one
/// text as one transaction, so no packet meets half of the rules.
pub const REMOVAL: &str = "table inet portwise\ndelete table inet portwise\n";

const NO_SYN: &str = "tcp flags & syn == 0";
const SYN: &str = "tcp flags & (syn | ack) == syn";
const SYN_ACK: &str = "tcp flags & (syn | ack) == syn | ack";
/// A tunnel's handshake has this urgent pointer, which means nothing while the URG flag is clear.
const TUNNEL_POINTER: &str = "0x7077";
/// Connection marks: a connect from a client's address, a tunnel that leaves, one that comes, and
/// the offer of one.
const FROM_CLIENT: &str = "0x70770001";
const TUNNEL_OUT: &str = "0x70770002";
const TUNNEL_IN: &str = "0x70770003";
const OFFER: &str = "0x70770004";

/// Numbers and addresses only, so no text of a user's reaches nft.
pub struct Rules {
    pub installer: Installer,
    /// Whether the proxy is an injected sidecar, which the kubelet starts first and restarts.
    pub is_injected: bool,
    pub proxy_uid: u32,
    pub inbound_port: u16,
    pub outbound_port: u16,
    pub health_port: u16,
    pub mesh_port: Option<u16>,
    pub mesh_port_access: MeshPortAccess,
    pub source_address: SourceAddress,
    pub skip_inbound_ports: Vec<RangeInclusive<u16>>,
    pub skip_outbound_ports: Vec<RangeInclusive<u16>>,
    /// Sources.
    pub skip_inbound_cidrs: Vec<IpNet>,
    /// Destinations.
    pub skip_outbound_cidrs: Vec<IpNet>,
}

/// The text of the table, while it is written.
struct Table<'a> {
    rules: &'a Rules,
    parts: &'a [Capability],
    text: String,
    /// The rules for every packet that leaves.
    guards: Vec<String>,
    /// The chains for the packets that leave and for those that come, other than a connection's data.
    leaving: Vec<&'static str>,
    coming: Vec<&'static str>,
}

impl Rules {
    /// The parts that these settings call for, beyond the redirect itself. A kernel may lack what
    /// any of them needs.
    pub fn parts(&self) -> Vec<Capability> {
        let mut parts = vec![Capability::TrueRefusals];
        if self.source_address == SourceAddress::Client {
            parts.push(Capability::SourceAddress);
        }
        if self.mesh_port.is_some() {
            parts.push(Capability::PortTunnels);
        }
        parts
    }

    /// Writes the script that installs the redirect and these `parts`.
    pub fn script(&self, parts: &[Capability]) -> String {
        let mut table = Table {
            rules: self,
            parts,
            text: String::new(),
            guards: Vec::new(),
            leaving: Vec::new(),
            coming: Vec::new(),
        };
        table.redirect_inbound();
        table.redirect_outbound();
        if self.installer == Installer::Cni {
            table.answer_waiting_pod();
        }
        if parts.contains(&Capability::SourceAddress) {
            table.keep_source_address();
        }
        if parts.contains(&Capability::TrueRefusals) {
            table.refuse_closed_ports();
            if self.is_injected {
                table.hold_while_proxy_restarts();
            }
        }
        if parts.contains(&Capability::PortTunnels) {
            table.mark_tunnels();
        }
        if let (Some(port), MeshPortAccess::Closed) = (self.mesh_port, self.mesh_port_access) {
            table.close_mesh_port(port);
        }
        table.hook_filters();
        format!("{REMOVAL}table inet portwise {{\n{}}}\n", table.text)
    }
}

impl Table<'_> {
    fn redirect_inbound(&mut self) {
        let mut rules = self.inbound_port_skips();
        if let Some(port) = self.port_for_marked_tunnels() {
            rules.push(format!(
                "tcp urgptr {TUNNEL_POINTER} ct mark set {TUNNEL_IN} redirect to :{port}"
            ));
        }
        rules.extend(skip_cidrs("saddr", &self.rules.skip_inbound_cidrs));
        // It depends on no match, so that no connection can go around the proxy.
        rules.push(format!("meta l4proto tcp redirect to :{}", self.rules.inbound_port));
        self.chain("inbound", "nat hook prerouting priority -100", rules);
    }

    fn redirect_outbound(&mut self) {
        let mut rules = Vec::new();
        if self.parts.contains(&Capability::SourceAddress) {
            // The proxy has dialled its client from the pod's address. This is half of the swap.
            let marked = self.marked(Mark::ClientSource);
            for (family, ip) in [("ipv4", "ip"), ("ipv6", "ip6")] {
                rules.push(format!(
                    "{marked} meta nfproto {family} meta l4proto tcp ct mark set {FROM_CLIENT} dnat {ip} to {ip} saddr"
                ));
            }
        }
        if let Some(port) = self.port_for_marked_tunnels() {
            // A pod can be its own endpoint.
            for marked in [Mark::Tunnel, Mark::Offer].map(|mark| self.marked(mark)) {
                rules.push(format!("{marked} oif \"lo\" meta l4proto tcp dnat to :{port}"));
            }
        }
        rules.push(format!("meta skuid {} return", self.rules.proxy_uid));
        rules.push("oif \"lo\" return".to_owned());
        rules.extend(skip_ports(&self.rules.skip_outbound_ports));
        rules.extend(skip_cidrs("daddr", &self.rules.skip_outbound_cidrs));
        rules.push(format!("meta l4proto tcp redirect to :{}", self.rules.outbound_port));
        self.chain("outbound", "nat hook output priority -100", rules);
    }

    fn answer_waiting_pod(&mut self) {
        let answer = format!("{} drop", self.beacon(Mark::Redirect));
        self.filter_leaving("installed", [answer]);
    }

    fn keep_source_address(&mut self) {
        let swap = [("ipv4", "ip"), ("ipv6", "ip6")].map(|(family, ip)| {
            format!(
                "ct mark {FROM_CLIENT} meta nfproto {family} snat {ip} to ct original {ip} daddr"
            )
        });
        self.chain("source", "nat hook postrouting priority 100", swap);
        // The proxy's connect has the same addresses and ports as one of the application's to that
        // client could have. For a few seconds after a reset, conntrack would take either for the
        // other. The SYN is sent again once it has forgotten.
        let priority = Mark::ClientSource.priority();
        let guards = [
            format!("{} drop", self.beacon(Mark::ClientSource)),
            format!("{SYN} ct mark {FROM_CLIENT} meta priority != 0:{priority} drop"),
        ];
        self.filter_leaving("source_guard", guards);
        self.guards.push(format!("{} oif != \"lo\" drop", self.marked(Mark::ClientSource)));
    }

    fn refuse_closed_ports(&mut self) {
        self.text += "  set mapped_ports { typeof @th,0,16; flags dynamic; size 65535; }\n";
        let learn =
            format!("{} add @mapped_ports {{ @th,64,16 }} drop", self.beacon(Mark::MappedPort));
        self.filter_leaving("learn_mapped_ports", [learn]);

        let mut rules = vec![
            "tcp flags & (syn | ack) != syn return".to_owned(),
            "meta l4proto != tcp return".to_owned(),
            "iif \"lo\" return".to_owned(),
        ];
        rules.extend(self.inbound_port_skips());
        rules.extend(skip_cidrs("saddr", &self.rules.skip_inbound_cidrs));
        if self.port_for_marked_tunnels().is_some() {
            // A tunnel is told inside, since a reset would look like a NetworkPolicy's.
            rules.push(format!("tcp urgptr {TUNNEL_POINTER} return"));
        }
        rules.push("@th,16,16 @mapped_ports return".to_owned());
        // This matches whenever a socket would take the packet.
        rules.push("socket transparent <= 1 return".to_owned());
        rules.push("meta l4proto tcp reject with tcp reset".to_owned());
        // Ahead of conntrack, so that a refusal leaves nothing behind.
        self.chain("refuse", "filter hook prerouting priority -300", rules);
    }

    /// A connect that meets no proxy sends its SYN again, and goes through once that is back.
    fn hold_while_proxy_restarts(&mut self) {
        let Rules { inbound_port, outbound_port, .. } = self.rules;
        let redirected =
            format!("{SYN} ct status dnat tcp dport {{ {inbound_port}, {outbound_port} }}");
        let rules =
            [format!("{redirected} socket transparent <= 1 return"), format!("{redirected} drop")];
        self.filter_coming("hold", rules);
    }

    fn mark_tunnels(&mut self) {
        // The two ports of each offer that no sidecar has answered. The proxy asks with a datagram.
        self.text +=
            "  set declined { typeof @th,0,32; flags dynamic; timeout 10s; size 65535; }\n";
        let tunnel = self.marked(Mark::Tunnel);
        let offer = self.marked(Mark::Offer);
        let set_pointer = format!("tcp urgptr set {TUNNEL_POINTER}");
        let marking = [
            format!("{} drop", self.beacon(Mark::Tunnel)),
            format!("{} @th,64,32 @declined drop", self.beacon(Mark::Offer)),
            format!("{SYN} {tunnel} oif != \"lo\" {set_pointer} ct mark set {TUNNEL_OUT}"),
            format!("{SYN} {offer} oif != \"lo\" {set_pointer} ct mark set {OFFER}"),
            format!("{SYN_ACK} ct mark {TUNNEL_IN} {set_pointer}"),
        ];
        self.filter_leaving("mark_tunnels", marking);
        // The network has cleared the mark, or no sidecar has seen it.
        let unmarked = format!("{SYN_ACK} tcp urgptr != {TUNNEL_POINTER}");
        let checks = [
            format!("{unmarked} ct mark {TUNNEL_OUT} reject with tcp reset"),
            format!("{unmarked} ct mark {OFFER} update @declined {{ @th,0,32 }}"),
            format!(
                "{SYN_ACK} tcp urgptr {TUNNEL_POINTER} ct mark {OFFER} delete @declined {{ @th,0,32 }}"
            ),
        ];
        self.filter_coming("check_tunnels", checks);
    }

    fn close_mesh_port(&mut self, port: u16) {
        let direct =
            format!("{SYN} iif != \"lo\" ct original proto-dst {port} reject with tcp reset");
        self.filter_coming("close_mesh_port", [direct]);
    }

    /// Every packet of the pod pays for each chain that is on a hook, and for each rule that it is
    /// tried against. So there is one chain for each way, which a connection's data leaves at once.
    fn hook_filters(&mut self) {
        let dispatch = |chains: &[&str]| -> Vec<_> {
            let jumps = chains.iter().map(|chain| format!("jump {chain}"));
            [format!("{NO_SYN} return")].into_iter().chain(jumps).collect()
        };
        if !self.leaving.is_empty() {
            let rules = [mem::take(&mut self.guards), dispatch(&self.leaving)].concat();
            self.chain("leaving", "filter hook postrouting priority 0", rules);
        }
        if !self.coming.is_empty() {
            self.chain("coming", "filter hook input priority 0", dispatch(&self.coming));
        }
    }

    fn filter_leaving(&mut self, name: &'static str, rules: impl IntoIterator<Item = String>) {
        self.leaving.push(name);
        self.write_chain(name, rules);
    }

    fn filter_coming(&mut self, name: &'static str, rules: impl IntoIterator<Item = String>) {
        self.coming.push(name);
        self.write_chain(name, rules);
    }

    fn inbound_port_skips(&self) -> Vec<String> {
        let Rules { health_port, mesh_port, skip_inbound_ports, .. } = self.rules;
        let own: Vec<_> =
            [health_port].into_iter().chain(mesh_port).map(|&port| port..=port).collect();
        // What a pod routes on, as for a VM inside it, is not its own traffic.
        let routed = "fib daddr type != local return".to_owned();
        [routed].into_iter().chain(skip_ports(&own)).chain(skip_ports(skip_inbound_ports)).collect()
    }

    fn port_for_marked_tunnels(&self) -> Option<u16> {
        self.rules.mesh_port.filter(|_| self.parts.contains(&Capability::PortTunnels))
    }

    /// Matches the packets of a socket that the proxy has marked.
    fn marked(&self, mark: Mark) -> String {
        format!("meta priority 0:{} meta skuid {}", mark.priority(), self.rules.proxy_uid)
    }

    fn beacon(&self, mark: Mark) -> String {
        format!("{} udp dport {}", self.marked(mark), BEACON.port())
    }

    fn chain(&mut self, name: &str, hook: &str, rules: impl IntoIterator<Item = String>) {
        self.write_chain(name, [format!("type {hook}; policy accept;")].into_iter().chain(rules));
    }

    fn write_chain(&mut self, name: &str, lines: impl IntoIterator<Item = String>) {
        let _ = writeln!(self.text, "  chain {name} {{");
        for line in lines {
            let _ = writeln!(self.text, "    {line}");
        }
        self.text += "  }\n";
    }
}

/// One rule each, since nft refuses a set whose elements overlap.
fn skip_ports(ports: &[RangeInclusive<u16>]) -> impl Iterator<Item = String> {
    ports.iter().map(|range| format!("tcp dport {} return", show_port_range(range)))
}

fn skip_cidrs(field: &str, cidrs: &[IpNet]) -> impl Iterator<Item = String> {
    cidrs.iter().map(move |cidr| match cidr {
        IpNet::V4(_) => format!("ip {field} {cidr} return"),
        IpNet::V6(_) => format!("ip6 {field} {cidr} return"),
    })
}
