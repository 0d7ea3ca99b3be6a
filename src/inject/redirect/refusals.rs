//! Makes a connect to the pod fail or wait as it would with no proxy in between.

use super::{
    rules::Rules,
    table::{SYN, TUNNEL_URGENT_POINTER, Table, skip_cidrs, skip_ports},
};
use crate::core::model::mark::Mark;

impl Table<'_> {
    /// Resets a SYN to a port on which nothing listens.
    pub fn refuse_closed_ports(&mut self) {
        // The proxy serves some ports on which nothing listens, and names each in a rule probe.
        self.dynamic_set("mapped_ports", "typeof @th,0,16");
        let learn = format!(
            "{} add @mapped_ports {{ @th,64,16 }} drop",
            self.rule_probe(Mark::MappedPort)
        );
        self.postrouting_filter("learn_mapped_ports", [learn]);

        let mut rules = vec![
            "tcp flags & (syn | ack) != syn return".to_owned(),
            "meta l4proto != tcp return".to_owned(),
            "iif \"lo\" return".to_owned(),
        ];
        rules.extend(self.skip_routed_traffic());
        for port in self.public_ports() {
            rules.push(format!("tcp dport {port} return"));
        }
        rules.extend(skip_ports("tcp dport", &self.rules.skip_inbound_ports));
        rules.extend(skip_cidrs("saddr", &self.rules.skip_inbound_cidrs));
        if self.port_for_marked_tunnels().is_some() {
            // A tunnel gets its refusal inside TLS, since a reset would look like a NetworkPolicy's.
            rules.push(format!("tcp urgptr {TUNNEL_URGENT_POINTER} return"));
        }
        rules.push("@th,16,16 @mapped_ports return".to_owned());
        // This matches whenever a socket would take the packet.
        rules.push("socket transparent <= 1 return".to_owned());
        // The tunnel that follows the knock is told that the port is closed.
        rules.extend(self.record_knock());
        rules.push("meta l4proto tcp reject with tcp reset".to_owned());
        // The chain comes ahead of conntrack, so that a refusal leaves nothing behind.
        self.base_chain("refuse", "filter hook prerouting priority -300", rules);
    }

    /// Drops a redirected SYN while the proxy is not listening. The client retransmits it, and gets
    /// through once the proxy is back.
    pub fn hold_while_proxy_restarts(&mut self) {
        let Rules {
            inbound_port,
            outbound_port,
            ..
        } = self.rules;
        let redirected =
            format!("{SYN} ct status dnat tcp dport {{ {inbound_port}, {outbound_port} }}");
        let rules = [
            format!("{redirected} socket transparent <= 1 return"),
            format!("{redirected} drop"),
        ];
        self.input_filter("hold", rules);
    }
}
