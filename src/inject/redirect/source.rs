//! Lets the application see its client's address.

use super::table::{CT_MARK_CLIENT_SOURCE, SYN, Table};
use crate::core::model::mark::Mark;

impl Table<'_> {
    /// Adds the SNAT that gives the proxy's connect its client's address. The DNAT in `nat.rs` has
    /// already turned that connect towards the application.
    pub fn keep_source_address(&mut self) {
        let swap = [("ipv4", "ip"), ("ipv6", "ip6")].map(|(family, ip)| {
            format!(
                "ct mark {CT_MARK_CLIENT_SOURCE} meta nfproto {family} snat {ip} to ct original {ip} daddr"
            )
        });
        self.nat_chain("source", "postrouting", swap);
        // The proxy's connect has the same addresses and ports as one of the application's to that
        // client could have. For a few seconds after a reset, conntrack would take either for the
        // other. The SYN is sent again once it has forgotten.
        let priority = Mark::ClientSource.priority();
        let checks = [
            format!("{} drop", self.rule_probe(Mark::ClientSource)),
            format!("{SYN} ct mark {CT_MARK_CLIENT_SOURCE} meta priority != 0:{priority} drop"),
        ];
        self.postrouting_filter("source_guard", checks);
        // Such a connect must never leave the pod, as it would if its DNAT had not been applied.
        self.per_packet_rules.push(format!(
            "{} oif != \"lo\" drop",
            self.marked(Mark::ClientSource)
        ));
    }
}
