//! The flags of the proxy, which `portwise run` and `portwise-proxy` share.

use std::{
    env,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use anyhow::Result;

use super::{Logging, overrides, usage};
use crate::{
    core::{
        config::{
            Config, Controller, Forward,
            edge::{self, InboundPort},
            probe::Probe,
            values::{self, HostPort},
        },
        model::{MeshMode, OnMismatch, PortHandling, Target, parse_port, port_range, sidecar},
    },
    inject::flags::read_settings,
    io::signals::Signals,
    proxy::Proxy,
};

#[derive(clap::Args)]
pub struct Flags {
    /// Take the connections to this pod that `portwise redirect` sends here [default PORT: 4143]
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    inbound: Option<Option<u16>>,
    /// Take the connections from this pod that `portwise redirect` sends here [default PORT: 4140]
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    outbound: Option<Option<u16>>,
    /// Listen on [IP:]PORT, and relay to IP:PORT or SERVICE[.NAMESPACE]:PORT. Settings may follow, after
    /// commas: tls-cert=FILE,tls-key=FILE terminates TLS; backend-ca=FILE,backend-name=NAME uses TLS
    /// to the target; accept-proxy expects a PROXY header; send-proxy=v1 or v2 sends one
    #[arg(long, value_name = "LISTEN=TARGET")]
    forward: Vec<Forward>,
    /// The settings of --forward for one of this pod's ports, and to=PORT to lead it to another
    #[arg(long, value_name = "PORT,SETTINGS")]
    inbound_port: Vec<InboundPort>,
    /// The node that this runs on, for internalTrafficPolicy and hints
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The zone that this runs in, for hints
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// Handle this destination port as if it declared VALUE, such as 9092=tcp or 8080=http
    #[arg(long, value_name = "PORT=VALUE", value_delimiter = ',', value_parser = values::protocol_override)]
    protocol: Vec<(u16, PortHandling)>,
    /// What becomes of other protocols on a port declared as HTTP: refuse or passthrough [default: refuse]
    #[arg(long, value_name = "POLICY", value_parser = OnMismatch::from_str)]
    on_mismatch: Option<OnMismatch>,
    /// Serve every admin route, such as /metrics and /connections, on [IP:]PORT
    #[arg(long, value_name = "ADDRESS", value_parser = values::listen_address)]
    admin: Option<SocketAddr>,
    /// Serve only /ready, /live and /metrics, on every address [default PORT: 4190]
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    health: Option<Option<u16>>,
    /// Threads that relay traffic [default: 1]
    #[arg(long, value_name = "N", value_parser = values::count::<1, { values::MAX_WORKERS }>)]
    workers: Option<usize>,
    /// How long open connections may take to finish after SIGTERM [default: 25s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration::<0>)]
    drain: Option<Duration>,
    #[command(flatten)]
    logging: Logging,
    /// Log every HTTP request and every closed connection
    #[arg(long)]
    access_log: bool,
    #[command(flatten)]
    mesh: Mesh,
    #[command(flatten)]
    injected: Injected,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Mutual TLS")]
struct Mesh {
    /// off; permissive, which also takes plaintext; or strict [default: off]
    #[arg(long, value_name = "MODE", value_parser = MeshMode::from_str)]
    mtls: Option<MeshMode>,
    /// Take other sidecars' tunnels on this port [default: 4144 with --inbound]
    #[arg(long, value_name = "PORT")]
    mesh_port: Option<u16>,
    /// Ports or ranges that take plaintext even in strict mode
    #[arg(long, value_name = "PORTS", value_delimiter = ',', value_parser = port_range)]
    plaintext_ports: Vec<RangeInclusive<u16>>,
    /// A folder with a SPIFFE certificate as tls.crt, tls.key and ca.crt, where no controller signs one
    #[arg(long, value_name = "FOLDER", conflicts_with = "controller")]
    identity: Option<PathBuf>,
}

impl Mesh {
    fn apply(self, config: &mut Config) -> Result<()> {
        let mesh = &mut config.mesh;
        mesh.mode = self.mtls.unwrap_or(mesh.mode);
        mesh.port = self.mesh_port.or(mesh.port);
        mesh.plaintext_ports.extend(self.plaintext_ports);
        mesh.identity = self.identity.or(mesh.identity.take());
        if mesh.mode == MeshMode::Off {
            if mesh.port.is_some() || mesh.identity.is_some() {
                return Err(usage(
                    "--mesh-port and --identity need --mtls permissive or strict",
                ));
            }
        } else if mesh.identity.is_none() && config.controller.is_none() {
            return Err(usage(
                "--mtls needs a certificate, from --controller or from --identity",
            ));
        } else {
            mesh.port = mesh.port.or(config.inbound.map(|_| sidecar::MESH_PORT));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Set by injection")]
struct Injected {
    /// Ask this controller about each address, in place of manifests or the API server
    #[arg(long, value_name = "HOST:PORT")]
    controller: Option<HostPort>,
    /// The folder that has the controller's ca.crt, and a token for it
    #[arg(long, value_name = "FOLDER", default_value = sidecar::CREDENTIALS)]
    credentials: PathBuf,
    /// The folder, if there is such, that keeps the certificate and the answers over a restart
    #[arg(long, value_name = "FOLDER", default_value = sidecar::STATE)]
    state: PathBuf,
    /// This pod's addresses, which are always followed
    #[arg(
        long,
        value_name = "IPS",
        value_delimiter = ',',
        requires = "controller"
    )]
    pod_ips: Vec<IpAddr>,
    /// A container's probe, to run when the kubelet asks --health for it
    #[arg(long, value_name = "JSON")]
    probe: Vec<Probe>,
}

impl Flags {
    /// Returns `config` with these flags added, once the whole has been checked.
    pub fn over(self, mut config: Config) -> Result<Config> {
        config.protocols.extend(overrides(self.protocol)?);
        config.forwards.extend(self.forward);
        let Injected {
            controller,
            credentials,
            state,
            pod_ips,
            probe,
        } = self.injected;
        config.controller = controller.map(|address| Controller {
            address,
            credentials,
            pod_ips,
        });
        if config.controller.is_some() {
            let settings = read_settings(env::var(sidecar::SETTINGS_VARIABLE).ok().as_deref());
            config.injected = settings.map_err(anyhow::Error::msg)?;
        }
        config.state_folder = state;
        config.probes = probe;
        for (flag, port, usual) in [
            (self.inbound, &mut config.inbound, sidecar::INBOUND_PORT),
            (self.outbound, &mut config.outbound, sidecar::OUTBOUND_PORT),
            (self.health, &mut config.health, sidecar::HEALTH_PORT),
        ] {
            *port = flag.map(|given| given.or(*port).unwrap_or(usual)).or(*port);
        }
        self.mesh.apply(&mut config)?;
        config
            .inbound_ports
            .extend(edge::by_port(self.inbound_port).map_err(|cause| usage(&cause))?);
        if !config.inbound_ports.is_empty() && config.inbound.or(config.mesh.port).is_none() {
            return Err(usage("--inbound-port needs --inbound"));
        }
        config.locality.node = self.node.or(config.locality.node);
        config.locality.zone = self.zone.or(config.locality.zone);
        config.on_mismatch = self.on_mismatch.unwrap_or(config.on_mismatch);
        config.admin = self.admin.or(config.admin);
        config.workers = self.workers.unwrap_or(config.workers);
        config.timeouts.drain = self.drain.unwrap_or(config.timeouts.drain);
        config.log = self.logging.over(config.log);
        config.log.access |= self.access_log;
        check(&config)?;
        Ok(config)
    }
}

/// Lets the open connections finish, until the deadline or a second signal.
pub async fn drain(proxy: &Proxy, config: &Config, signals: &mut Signals) {
    tokio::select! {
        () = proxy.drain(config.timeouts.drain) => {}
        () = signals.insist() => {}
    }
}

/// Refuses settings that do not go together.
fn check(config: &Config) -> Result<()> {
    if config.forwards.is_empty() && config.admin.is_none() && !config.intercepts() {
        return Err(usage(
            "nothing to serve; give --forward LISTEN=TARGET, --inbound, --outbound or --admin ADDRESS",
        ));
    }
    let has_services = config.kubernetes.enabled || !config.manifests.is_empty();
    if config.controller.is_some() && (has_services || !config.forwards.is_empty()) {
        return Err(usage(
            "--controller serves redirected traffic only, and is its only source",
        ));
    }
    let service = config
        .forwards
        .iter()
        .find(|forward| matches!(forward.target, Target::Service(_)));
    if let Some(Forward { target, .. }) = service.filter(|_| !has_services) {
        return Err(usage(&format!(
            "{target} names a Service, so `portwise run` with --manifests is needed, or with --kubernetes; host names are not resolved"
        )));
    }
    Ok(())
}
