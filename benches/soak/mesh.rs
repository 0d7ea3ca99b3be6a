//! The soak's balanced half: a client's sidecar, a server's, and the Services between them.

use std::{
    fmt::Write,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use anyhow::{Result, ensure};
use hyper::Version;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsConnector;

use crate::{
    Proxy,
    calls::{self, Lane},
    loopback,
};

/// The pod that has a sidecar, and one that has none.
const MESHED: [u8; 4] = [127, 0, 0, 1];
const UNMESHED: [u8; 4] = [127, 0, 0, 2];
/// Each is taken with HTTP/1 and with h2c.
const WAYS: [&str; 4] = ["balanced", "routed", "tls", "tunnel"];

pub struct Mesh {
    manifest: PathBuf,
    mesh_port: u16,
    /// Of both pods.
    servers: Vec<SocketAddr>,
    lanes: Vec<Arc<Lane>>,
}

impl Mesh {
    /// Starts the servers and the two sidecars, which take twenty ports from `base` up.
    pub async fn start(base: u16, folder: &Path) -> Result<(Self, [Proxy; 2])> {
        let mut servers = Vec::new();
        for ip in [MESHED, UNMESHED].repeat(3) {
            let listener = TcpListener::bind(SocketAddr::from((ip, 0))).await?;
            servers.push(listener.local_addr()?);
            tokio::spawn(calls::serve(listener));
        }
        let connector = issue_certificates(folder)?;
        let mut forwards = Vec::new();
        let mut lanes = Vec::new();
        let each = WAYS.map(|way| {
            [
                (way, "http", Version::HTTP_11),
                (way, "h2c", Version::HTTP_2),
            ]
        });
        for (port, (way, protocol, version)) in (base..).zip(each.concat()) {
            let settings = match way {
                "tls" => {
                    format!(
                        ",tls-cert={0}/web/tls.crt,tls-key={0}/web/tls.key",
                        folder.display()
                    )
                }
                _ => String::new(),
            };
            forwards.push(format!("--forward={port}={way}:{protocol}{settings}"));
            lanes.push(Arc::new(Lane {
                name: format!("{way} {protocol}"),
                address: loopback(port),
                version,
                tls: (way == "tls").then(|| connector.clone()),
                exchanges: 0.into(),
                cancellations: 0.into(),
                bytes: 0.into(),
            }));
        }
        let mesh = Self {
            manifest: folder.join("mesh.yaml"),
            mesh_port: base + 10,
            servers,
            lanes,
        };
        mesh.edit_manifest()?;
        let identity = |name| format!("--identity={}", folder.join(name).display());
        let strict = || "--mtls=strict".to_owned();
        forwards.extend([strict(), identity("client")]);
        let client = Proxy::start(base, &mesh.manifest, forwards)?;
        let arguments = [
            strict(),
            identity("server"),
            format!("--mesh-port={}", mesh.mesh_port),
        ];
        let server = Proxy::start(base + 10, &mesh.manifest, arguments)?;
        Ok((mesh, [client, server]))
    }

    pub fn start_clients(&self, count: usize, until: Instant, clients: &mut JoinSet<Result<()>>) {
        for lane in self.lanes.iter().cycle().take(count) {
            clients.spawn(lane.clone().client(until));
        }
    }

    /// Takes an endpoint out of each Service, and gives the route new weights.
    pub fn edit_manifest(&self) -> Result<()> {
        let mut text = server_pod(self.mesh_port);
        for service in WAYS {
            writeln!(
                text,
                "---\napiVersion: v1\nkind: Service\nmetadata: {{name: {service}}}\nspec: {{ports: [\
                 {{name: http, port: 80, appProtocol: http}}, \
                 {{name: h2c, port: 81, appProtocol: kubernetes.io/h2c}}]}}"
            )?;
            let pod = if service == "tunnel" {
                MESHED
            } else {
                UNMESHED
            };
            let unready = fastrand::usize(..4);
            for (index, server) in self
                .servers
                .iter()
                .filter(|it| it.ip() == std::net::IpAddr::from(pod))
                .enumerate()
            {
                writeln!(
                    text,
                    "---\nkind: EndpointSlice\n\
                     metadata: {{name: {service}-{index}, labels: {{kubernetes.io/service-name: {service}}}}}\n\
                     endpoints: [{{addresses: [{}], conditions: {{ready: {}}}}}]\n\
                     ports: [{{name: http, port: {port}, appProtocol: http}}, \
                     {{name: h2c, port: {port}, appProtocol: kubernetes.io/h2c}}]",
                    server.ip(),
                    index != unready,
                    port = server.port(),
                )?;
            }
        }
        for port in [80, 81] {
            let weight = fastrand::u8(..=100);
            writeln!(
                text,
                "---\napiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\n\
                 metadata: {{name: split-{port}}}\nspec:\n  \
                 parentRefs: [{{group: '', kind: Service, name: routed, port: {port}}}]\n  rules:\n  \
                 - matches: [{{path: {{type: RegularExpression, value: '/[0-9]*[0-3]'}}}}]\n    \
                 backendRefs: [{{name: routed, port: {port}}}]\n  \
                 - backendRefs: [{{name: balanced, port: {port}, weight: {weight}}}, \
                 {{name: tunnel, port: {port}, weight: {}}}]",
                100 - weight
            )?;
        }
        Ok(fs::write(&self.manifest, text)?)
    }

    pub fn conclude(&self) -> Result<()> {
        for lane in &self.lanes {
            let [exchanges, cancellations, bytes] =
                [&lane.exchanges, &lane.cancellations, &lane.bytes]
                    .map(|count| count.load(Relaxed));
            println!(
                "{:>14}: {exchanges} requests, {} MiB compared, {cancellations} cancelled",
                lane.name,
                bytes >> 20
            );
            ensure!(exchanges > 0, "nothing went this way");
        }
        Ok(())
    }
}

/// The manifest of the pod 127.0.0.1.
pub fn server_pod(mesh_port: u16) -> String {
    format!(
        "kind: Pod\nmetadata: {{name: server}}\nstatus: {{podIP: 127.0.0.1}}\nspec:\n  \
         serviceAccountName: server\n  \
         initContainers: [{{name: portwise-proxy, args: [--mtls=strict, --mesh-port={mesh_port}]}}]\n"
    )
}

/// Writes the folders `client`, `server` and `web`, and returns a connector that trusts the last.
fn issue_certificates(folder: &Path) -> Result<TlsConnector> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "soak CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    for name in ["client", "server", "web"] {
        let mut params = CertificateParams::default();
        params.subject_alt_names = vec![match name {
            "web" => SanType::DnsName(name.try_into()?),
            _ => SanType::URI(format!("spiffe://cluster.local/ns/default/sa/{name}").try_into()?),
        }];
        let key = KeyPair::generate()?;
        let own = folder.join(name);
        fs::create_dir(&own)?;
        fs::write(own.join("tls.crt"), params.signed_by(&key, &ca)?.pem())?;
        fs::write(own.join("tls.key"), key.serialize_pem())?;
        fs::write(own.join("ca.crt"), ca.pem())?;
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add(ca.der().clone())?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
