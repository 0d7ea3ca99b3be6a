//! Holds a tunnel that has come to the mesh port to the ports that its client can reach directly.
//! The redirect's rules remember the [knocks](knock), and this asks them.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use crate::{
    core::{
        config::{Config, sidecar_spec::MeshPortAccess},
        model::{CloseCause, ConnectError, knock, mark::Mark},
    },
    io::net::RuleProbe,
};

/// How long a tunnel waits for a knock that is late. A client repeats a lost one twice meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Knocks {
    /// `None` if no datagram can be sent on loopback.
    rule_probe: Option<RuleProbe>,
    /// Whether the proxy takes redirected connections, and so may have rules that ask for knocks.
    has_redirect: bool,
    /// Whether injection has said that the mesh port is open, so that the rules need not be asked.
    is_mesh_port_open: bool,
}

impl Knocks {
    pub fn new(config: &Config) -> Self {
        let rule_probe = if config.mesh.port.is_some() {
            RuleProbe::new(Mark::Knock)
        } else {
            None
        };
        Self {
            rule_probe,
            has_redirect: config.inbound.is_some(),
            is_mesh_port_open: matches!(&config.injected, Some(env) if env.mesh_port_access == MeshPortAccess::Open),
        }
    }

    /// Whether `client` has lately knocked on `target`, or need not. If the rules cannot be asked,
    /// it has not.
    pub fn has_arrived(&self, client: IpAddr, target: SocketAddr) -> bool {
        let is_from_this_pod = client.is_loopback() || client == target.ip();
        if is_from_this_pod || self.is_mesh_port_open {
            return true;
        }
        let Some(rule_probe) = &self.rule_probe else {
            return !self.has_redirect;
        };
        let is_dropped = rule_probe.send(&knock::query(client, target));
        matches!(is_dropped, Ok(false))
    }

    /// Completes once `client` has knocked on `target`, and fails if that takes too long.
    pub async fn wait_for(&self, client: IpAddr, target: SocketAddr) -> Result<(), ConnectError> {
        let deadline = Instant::now() + PATIENCE;
        while !self.has_arrived(client, target) {
            if Instant::now() >= deadline {
                let port = target.port();
                return Err(CloseCause::NoKnock.because(format!(
                    "a tunnel to the mesh port names port {port}, to which no SYN from {client} has lately come; \
                     let it reach that port in the NetworkPolicies, or set portwise.io/mesh-port: open"
                )));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::config::sidecar_spec::EnvSettings;

    #[test]
    fn where_the_rules_cannot_be_asked_only_an_open_mesh_port_takes_a_tunnel() {
        let client = [10, 0, 0, 1].into();
        let target = ([10, 0, 0, 2], 5432).into();
        for (more, is_admitted) in [("", true), (r#", "needsKnock": true"#, false)] {
            let text =
                format!(r#"{{"version": 1, "hasControllerCa": true, "meshPort": "open"{more}}}"#);
            let config = Config {
                inbound: Some(4143),
                injected: EnvSettings::read(Some(&text)).unwrap(),
                ..Config::default()
            };
            let knocks = Knocks {
                rule_probe: None,
                ..Knocks::new(&config)
            };
            assert_eq!(knocks.has_arrived(client, target), is_admitted);
        }
    }
}
