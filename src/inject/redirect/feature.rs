//! The parts of the redirect that a pod can do without, since not every kernel has what they need.

use crate::core::model::{Capability, mark::Mark, named_enum};

named_enum! {
    /// An optional part of the redirect's rules.
    Feature {
        /// Packets that the pod only routes, as for a VM inside it, are left alone.
        RoutedTraffic = "routed-traffic",
        /// What the rules turn away is told so with a reset.
        Resets = "resets",
        /// A port with no listener refuses a connect.
        TrueRefusals = "true-refusals",
        /// The application sees each client's own address.
        SourceAddress = "source-address",
        /// Tunnels go to the application's own port, with a marked SYN.
        PortTunnels = "port-tunnels",
        /// A tunnel to the mesh port may name only a port on which its client has knocked.
        Knocks = "knocks",
    }
}

impl Feature {
    /// The name under which the pod reports this feature, if peers or tools go by it.
    pub fn capability(self) -> Option<Capability> {
        match self {
            Self::TrueRefusals => Some(Capability::TrueRefusals),
            Self::SourceAddress => Some(Capability::SourceAddress),
            Self::PortTunnels => Some(Capability::PortTunnels),
            Self::RoutedTraffic | Self::Resets | Self::Knocks => None,
        }
    }

    /// The mark of the datagrams that this feature's rules answer.
    pub fn mark(self) -> Option<Mark> {
        match self {
            Self::TrueRefusals => Some(Mark::MappedPort),
            Self::SourceAddress => Some(Mark::ClientSource),
            Self::PortTunnels => Some(Mark::Tunnel),
            Self::Knocks => Some(Mark::Knock),
            Self::RoutedTraffic | Self::Resets => None,
        }
    }

    /// Says what a pod notices without this feature, and what the kernel would need for it.
    pub fn explain_loss(self) -> String {
        let effect = self.effect_of_loss();
        format!(
            "this kernel cannot do {self}, so {effect}. It needs {}",
            self.requirement()
        )
    }

    /// What a pod notices without this feature.
    pub fn effect_of_loss(self) -> &'static str {
        match self {
            Self::RoutedTraffic => "TCP that the pod routes on, as to a VM inside it, is refused",
            Self::Resets => "a connect that the rules turn away times out",
            Self::TrueRefusals => {
                "a port with no listener accepts and then resets, connects fail while the sidecar \
                 restarts, and a TPROXY rule in the pod can go around the sidecar"
            }
            Self::SourceAddress => "the application sees the pod's address as every client's",
            Self::PortTunnels => {
                "mutual TLS uses the mesh port, which NetworkPolicies must allow beside the \
                 application's, and which must not be closed"
            }
            Self::Knocks => "the mesh port is closed, unless portwise.io/mesh-port is set to open",
        }
    }

    fn requirement(self) -> &'static str {
        match self {
            Self::RoutedTraffic => "the module nft_fib_inet",
            Self::Resets => "the module nft_reject_inet",
            Self::TrueRefusals => "the modules nft_socket and nft_reject_inet",
            Self::SourceAddress => "the module nft_nat, and NF_CONNTRACK_MARK",
            Self::PortTunnels => {
                "the module nft_reject_inet, NF_CONNTRACK_MARK, and a pod with no user namespace"
            }
            Self::Knocks => "sets with timeouts, and nft 1.0.6 or later",
        }
    }
}
