//! Stops the connections that another program's rules have led around the redirect.
//!
//! A NAT chain of the same priority can come ahead of ours, an untracked packet meets no NAT, and
//! TPROXY chooses a socket whatever the port. No rule can undo a filter's refusal, though.

use ipnet::IpNet;

use super::table::{SYN, Table, skip_cidrs, skip_ports};
use crate::core::model::RedirectFeature;

/// Matches a connection's original destination port, before any NAT.
const ORIGINAL_DPORT: &str = "meta l4proto tcp ct original proto-dst";

impl Table<'_> {
    /// Refuses an inbound SYN that is not skipped, unless one of the proxy's sockets gets it.
    pub fn stop_inbound_bypasses(&mut self) {
        let mut rules = vec!["iif \"lo\" return".to_owned()];
        rules.extend(skip_ports(ORIGINAL_DPORT, &self.rules.skip_inbound_ports));
        rules.extend(skip_ports("tcp dport", &self.rules.skip_inbound_ports));
        rules.extend(skip_cidrs("saddr", &self.rules.skip_inbound_cidrs));
        if self.has(RedirectFeature::TrueRefusals) {
            // TPROXY takes only transparent sockets, and the proxy has none.
            rules.push(format!("{SYN} socket transparent 1 {}", self.refusal()));
        }
        let mut proxy_ports = self.public_ports();
        proxy_ports.push(self.rules.inbound_port);
        for port in proxy_ports {
            rules.push(format!("tcp dport {port} return"));
        }
        rules.push(format!("{SYN} {}", self.refusal()));
        self.input_filter("inbound_backstop", rules);
    }

    /// Drops an application's SYN that is about to leave the pod, unless it is skipped. A packet
    /// that the pod only routes has no user, and passes.
    pub fn stop_outbound_bypasses(&mut self) {
        let uid = self.rules.proxy_uid;
        let mut rules = vec![
            "oif \"lo\" return".to_owned(),
            format!("meta skuid {uid} return"),
        ];
        rules.extend(skip_ports(ORIGINAL_DPORT, &self.rules.skip_outbound_ports));
        rules.extend(skip_ports("tcp dport", &self.rules.skip_outbound_ports));
        rules.extend(
            self.rules
                .skip_outbound_cidrs
                .iter()
                .map(skip_original_daddr),
        );
        rules.extend(skip_cidrs("daddr", &self.rules.skip_outbound_cidrs));
        rules.push(format!("{SYN} meta skuid != {uid} drop"));
        self.postrouting_filter("outbound_backstop", rules);
    }
}

fn skip_original_daddr(cidr: &IpNet) -> String {
    match cidr {
        IpNet::V4(_) => format!("ct original ip daddr {cidr} return"),
        IpNet::V6(_) => format!("ct original ip6 daddr {cidr} return"),
    }
}
