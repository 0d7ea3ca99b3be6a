//! What a release of the sidecar or of the controller can do beyond the first one.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Deserializer, Serialize};

named_enum! {
    /// Something that a peer may rely on only once it has been named.
    Capability {
        /// Answers come as typed objects, not as manifests.
        TypedAnswers = "typed-answers",
        /// The application sees each client's own address.
        SourceAddress = "source-address",
        /// A port with no listener refuses a connect.
        TrueRefusals = "true-refusals",
        /// It takes a tunnel on the application's own port, if the SYN is marked.
        PortTunnels = "port-tunnels",
        /// It takes new roots, and the cluster's ranges, while it is connected.
        PushedTrust = "pushed-trust",
        /// It enforces AccessPolicies, and follows its namespace's mode while it runs.
        Access = "access-policy",
        /// It applies filters, timeouts, retries, GRPCRoutes and references across namespaces.
        FullRoutes = "full-routes",
    }
}

/// A set of capabilities. The first release has none, and names none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Capabilities {
    set: BTreeSet<Capability>,
}

impl Capabilities {
    /// Those of this release.
    pub fn own() -> Self {
        Self {
            set: Capability::ALL.iter().copied().collect(),
        }
    }

    pub fn contains(&self, capability: Capability) -> bool {
        self.set.contains(&capability)
    }

    /// These, less the `lost` ones.
    pub fn without(mut self, lost: &[Capability]) -> Self {
        self.set.retain(|capability| !lost.contains(capability));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Capability> {
        self.set.iter().copied()
    }
}

/// Names from a later release are passed over.
impl<'de> Deserialize<'de> for Capabilities {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = Vec::<String>::deserialize(deserializer)?;
        Ok(Self {
            set: names.iter().filter_map(|name| name.parse().ok()).collect(),
        })
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter().map(Capability::as_str).collect();
        f.write_str(&names.join(","))
    }
}
