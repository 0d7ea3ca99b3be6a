//! Tells the redirect's rules of the ports that the proxy leads to another.
//!
//! Nothing listens on such a port, so the rules would refuse its clients.

use std::time::Duration;

use tokio::{task::spawn_local, time::sleep};

use crate::{
    core::{config::Config, model::mark::Mark},
    io::net::RuleProbe,
};

/// The rules forget when they are installed anew.
const INTERVAL: Duration = Duration::from_secs(1);

/// Announces the ports now, and then again and again.
pub fn announce(config: &Config) {
    let mapped = config
        .inbound_ports
        .iter()
        .filter(|(_, settings)| settings.to.is_some());
    let ports: Vec<u16> = mapped.map(|(port, _)| *port).collect();
    if ports.is_empty() {
        return;
    }
    let Some(rule_probe) = RuleProbe::new(Mark::MappedPort) else {
        return;
    };
    let announce_all = move || {
        for port in &ports {
            // With no rules to hear it, there are none to refuse either.
            let _ = rule_probe.send(&port.to_be_bytes());
        }
    };
    announce_all();
    spawn_local(async move {
        loop {
            sleep(INTERVAL).await;
            announce_all();
        }
    });
}
