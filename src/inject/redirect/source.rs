//! Lets the application see its client's address.

use super::table::{FROM_CLIENT, SYN, Table};
use crate::core::model::mark::Mark;

impl Table<'_> {
    /// Completes the swap of addresses that the outbound redirect has begun.
    pub fn keep_source_address(&mut self) {
        let swap = [("ipv4", "ip"), ("ipv6", "ip6")].map(|(family, ip)| {
            format!(
                "ct mark {FROM_CLIENT} meta nfproto {family} snat {ip} to ct original {ip} daddr"
            )
        });
        self.nat_chain("source", "postrouting", swap);
        // The proxy's connect has the same addresses and ports as one of the application's to that
        // client could have. For a few seconds after a reset, conntrack would take either for the
        // other. The SYN is sent again once it has forgotten.
        let priority = Mark::ClientSource.priority();
        let guards = [
            format!("{} drop", self.beacon(Mark::ClientSource)),
            format!("{SYN} ct mark {FROM_CLIENT} meta priority != 0:{priority} drop"),
        ];
        self.filter_leaving("source_guard", guards);
        self.guards.push(format!(
            "{} oif != \"lo\" drop",
            self.marked(Mark::ClientSource)
        ));
    }
}
