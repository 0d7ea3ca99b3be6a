//! The redirect itself.
//!
//! The kernel tries a hook's NAT chains in the order of their priorities, until one has given the
//! connection a destination. So these chains come first, and give one even to a connection that
//! is to keep its own, wherever another program's rule must not lead it elsewhere.

use super::table::{
    CT_MARK_CLIENT_SOURCE, CT_MARK_TUNNEL_IN, TUNNEL_URGENT_POINTER, Table, skip_cidrs, skip_ports,
};
use crate::core::model::{RedirectFeature, mark::Mark};

/// The earliest priority that a NAT chain may have. The chains of iptables have -100.
const PRIORITY: i32 = -199;
/// The packet mark that the rules of Istio's ambient mode leave alone.
const AMBIENT_EXEMPTION: &str = "0x539";

impl Table<'_> {
    /// Sends connections to the pod to the proxy's inbound port, or to its mesh port if they are
    /// marked as tunnels.
    pub fn redirect_inbound(&mut self) {
        let mut rules = Vec::from_iter(self.skip_routed_traffic());
        for port in self.public_ports() {
            rules.push(format!("tcp dport {port} dnat to :{port}"));
        }
        rules.extend(self.record_knock());
        rules.extend(skip_ports("tcp dport", &self.rules.skip_inbound_ports));
        if let Some(port) = self.port_for_marked_tunnels() {
            rules.push(format!(
                "tcp urgptr {TUNNEL_URGENT_POINTER} ct mark set {CT_MARK_TUNNEL_IN} redirect to :{port}"
            ));
        }
        rules.extend(skip_cidrs("saddr", &self.rules.skip_inbound_cidrs));
        // The last rule depends on no match, so that no connection can go around the proxy.
        rules.push(format!(
            "meta l4proto tcp redirect to :{}",
            self.rules.inbound_port
        ));
        self.nat_chain("inbound", "prerouting", rules);
    }

    /// Sends the application's connections to the proxy's outbound port.
    pub fn redirect_outbound(&mut self) {
        self.chain("from_proxy", self.rules_for_proxy());
        let mut rules = vec![
            format!("meta skuid {} goto from_proxy", self.rules.proxy_uid),
            "oif \"lo\" return".to_owned(),
        ];
        rules.extend(skip_ports("tcp dport", &self.rules.skip_outbound_ports));
        rules.extend(skip_cidrs("daddr", &self.rules.skip_outbound_cidrs));
        rules.push(format!(
            "meta l4proto tcp redirect to :{}",
            self.rules.outbound_port
        ));
        self.nat_chain("outbound", "output", rules);
    }

    /// Adds a NAT chain that is tried before other programs' chains on `hook`.
    pub fn nat_chain(&mut self, name: &str, hook: &str, rules: impl IntoIterator<Item = String>) {
        self.base_chain(name, &format!("nat hook {hook} priority {PRIORITY}"), rules);
    }

    /// The rules for the proxy's own connects. Those to the application and to other sidecars go
    /// where they were dialled. Its plaintext connects meet the pod's own rules, as the application's would have.
    fn rules_for_proxy(&self) -> Vec<String> {
        let mut rules = vec!["meta l4proto != tcp return".to_owned()];
        if self.has(RedirectFeature::SourceAddress) {
            // The proxy has dialled its client from the pod's address. This DNAT and the SNAT in
            // `source.rs` swap the two ends.
            let marked = self.marked(Mark::ClientSource);
            for (family, ip) in [("ipv4", "ip"), ("ipv6", "ip6")] {
                rules.push(format!(
                    "{marked} meta nfproto {family} meta l4proto tcp ct mark set {CT_MARK_CLIENT_SOURCE} dnat {ip} to {ip} saddr"
                ));
            }
        }
        if let Some(port) = self.port_for_marked_tunnels() {
            // A pod can be its own endpoint.
            for mark in [Mark::Tunnel, Mark::Offer] {
                let marked = self.marked(mark);
                rules.push(format!(
                    "{marked} oif \"lo\" meta l4proto tcp dnat to :{port}"
                ));
            }
        }
        // A DNAT to the same address keeps any later NAT chain from changing the destination.
        let mut unchanged = vec![
            "oif \"lo\"".to_owned(),
            self.marked(Mark::Tunnel),
            self.marked(Mark::Knock),
        ];
        if let Some(port) = self.rules.mesh_port {
            unchanged.push(format!("tcp dport {port}"));
        }
        for selector in unchanged {
            for ip in ["ip", "ip6"] {
                rules.push(format!("{selector} dnat {ip} to {ip} daddr"));
            }
        }
        // Ambient's rules would send the connect to ztunnel, and ours would send ztunnel's back.
        rules.push(format!("meta mark 0 meta mark set {AMBIENT_EXEMPTION}"));
        rules
    }
}
