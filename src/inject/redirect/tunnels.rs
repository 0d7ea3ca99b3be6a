//! A tunnel's two ways into a pod: the application's port with a marked SYN, and the mesh port
//! after a [knock](crate::core::model::knock).

use super::table::{
    CT_MARK_OFFER, CT_MARK_TUNNEL_IN, CT_MARK_TUNNEL_OUT, SYN, SYN_ACK, TUNNEL_URGENT_POINTER,
    Table,
};
use crate::core::{
    config::sidecar_spec::MeshPortAccess,
    model::{RedirectFeature, knock, mark::Mark},
};

const UDP_HEADER_SIZE: usize = 8;
/// A SYN with FIN or RST is invalid, and a firewall that denies new connections may let it pass.
const VALID_SYN: &str = "tcp flags & (fin | syn | rst | ack) == syn";

/// Where one IP family has what a knock consists of. The fields are raw, since nft compares only
/// values of one type, and a query is raw bytes. The port is two bytes, or nft would give it a type.
struct KnockFields {
    name: &'static str,
    /// The client's address in a SYN.
    client: &'static str,
    /// The client's address, the pod's address and the port in a SYN.
    in_syn: &'static str,
    /// The client's address, the pod's address and the port in a [`knock::query`].
    in_query: &'static str,
    query_size: usize,
}

const FAMILIES: [KnockFields; 2] = [
    KnockFields {
        name: "ipv4",
        client: "ip saddr",
        in_syn: "@nh,96,32 . @nh,128,32 . @th,16,8 . @th,24,8",
        in_query: "@th,64,32 . @th,96,32 . @th,128,8 . @th,136,8",
        query_size: knock::IPV4_QUERY_SIZE,
    },
    KnockFields {
        name: "ipv6",
        client: "ip6 saddr",
        in_syn: "@nh,64,128 . @nh,192,128 . @th,16,8 . @th,24,8",
        in_query: "@th,64,128 . @th,192,128 . @th,320,8 . @th,328,8",
        query_size: knock::IPV6_QUERY_SIZE,
    },
];

impl Table<'_> {
    /// Marks the handshakes of tunnels, and checks that the answers are marked too.
    pub fn mark_tunnels(&mut self) {
        // The set holds the two ports of each offer that no sidecar has answered. The proxy looks
        // them up with a rule probe.
        self.dynamic_set("declined", "typeof @th,0,32; timeout 10s");
        let tunnel = self.marked(Mark::Tunnel);
        let offer = self.marked(Mark::Offer);
        let set_pointer = format!("tcp urgptr set {TUNNEL_URGENT_POINTER}");
        let marking = [
            format!("{} drop", self.rule_probe(Mark::Tunnel)),
            format!("{} @th,64,32 @declined drop", self.rule_probe(Mark::Offer)),
            format!("{SYN} {tunnel} oif != \"lo\" {set_pointer} ct mark set {CT_MARK_TUNNEL_OUT}"),
            format!("{SYN} {offer} oif != \"lo\" {set_pointer} ct mark set {CT_MARK_OFFER}"),
            format!("{SYN_ACK} ct mark {CT_MARK_TUNNEL_IN} {set_pointer}"),
        ];
        self.postrouting_filter("mark_tunnels", marking);
        // The network has cleared the mark, or no sidecar has seen it.
        let unmarked = format!("{SYN_ACK} tcp urgptr != {TUNNEL_URGENT_POINTER}");
        let checks = [
            format!("{unmarked} ct mark {CT_MARK_TUNNEL_OUT} reject with tcp reset"),
            format!("{unmarked} ct mark {CT_MARK_OFFER} update @declined {{ @th,0,32 }}"),
            format!(
                "{SYN_ACK} tcp urgptr {TUNNEL_URGENT_POINTER} ct mark {CT_MARK_OFFER} delete @declined {{ @th,0,32 }}"
            ),
        ];
        self.input_filter("check_tunnels", checks);
    }

    /// Adds the sets of knocks, the chain that fills them, and the one that answers the proxy.
    ///
    /// A query is dropped if there was no knock. So where these rules are not installed, every
    /// query passes, and the mesh port is open.
    pub fn remember_knocks(&mut self) {
        let timeout = format!("timeout {}ms", knock::LIFETIME.as_millis());
        let rule_probe = self.rule_probe(Mark::Knock);
        let mut records = Vec::new();
        let mut answers = Vec::new();
        for KnockFields {
            name,
            client,
            in_syn,
            in_query,
            query_size,
        } in FAMILIES
        {
            self.dynamic_set(
                &format!("knocks_{name}"),
                &format!("typeof {in_syn}; {timeout}"),
            );
            self.dynamic_set(
                &format!("knockers_{name}"),
                &format!("typeof {client}; {timeout}"),
            );
            records.push(format!(
                "meta nfproto {name} update @knocks_{name} {{ {in_syn} }} update @knockers_{name} {{ {client} }}"
            ));
            let length = UDP_HEADER_SIZE + query_size;
            answers.push(format!(
                "{rule_probe} udp length {length} {in_query} @knocks_{name} return"
            ));
        }
        answers.push(format!("{rule_probe} drop"));
        self.chain("note_knock", records);
        self.postrouting_filter("answer_knocks", answers);
    }

    /// The rule that records an inbound SYN as a knock, if knocks are needed.
    ///
    /// A marked tunnel is no knock, since its client has no need of the mesh port.
    pub fn record_knock(&self) -> Option<String> {
        if !self.has(RedirectFeature::Knocks) {
            return None;
        }
        if self.has(RedirectFeature::PortTunnels) {
            return Some(format!(
                "{VALID_SYN} tcp urgptr != {TUNNEL_URGENT_POINTER} jump note_knock"
            ));
        }
        Some(format!("{VALID_SYN} jump note_knock"))
    }

    /// Refuses the connects to the mesh port that could name no port. Where the kernel cannot
    /// remember knocks, every connect is refused.
    pub fn guard_mesh_port(&mut self) {
        let Some(port) = self.rules.mesh_port else {
            return;
        };
        if self.rules.mesh_port_access == MeshPortAccess::Open {
            return;
        }
        let mut rules = Vec::new();
        if self.has(RedirectFeature::Knocks) {
            for KnockFields { name, client, .. } in FAMILIES {
                rules.push(format!("{client} @knockers_{name} return"));
            }
        }
        let refusal = self.refusal();
        rules.push(format!(
            "{SYN} iif != \"lo\" ct original proto-dst {port} {refusal}"
        ));
        rules.push(format!(
            "{SYN} iif != \"lo\" ct state untracked tcp dport {port} {refusal}"
        ));
        self.input_filter("guard_mesh_port", rules);
    }
}
