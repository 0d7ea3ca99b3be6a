//! A sidecar against a controller, both of this release.

use std::{fs, process::Command};

use rcgen::{CertificateParams, Issuer, KeyPair, SanType};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ApiServer, Controller, MESH_SECRET, SIDECAR_BINARY, await_handling, slice};
use crate::harness::{GET, OK, Pair, Proxy, backend, eventually, words};

const CLIENT: &str = "spiffe://cluster.local/ns/shop/sa/client";

/// The pod 127.0.0.1, whose sidecar takes tunnels on `mesh_port`.
pub fn pod(name: &str, mesh_port: u16) -> Value {
    let args = [
        "--mtls=strict".to_owned(),
        format!("--mesh-port={mesh_port}"),
    ];
    json!({
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop"},
        "spec": {
            "serviceAccountName": "web",
            "initContainers": [{"name": "portwise-redirect"}, {"name": "portwise-proxy", "args": args}],
        },
        "status": {"podIP": "127.0.0.1"},
    })
}

/// A folder for `--identity`, with a certificate from the controller's CA.
pub fn identity(api: &ApiServer) -> TempDir {
    let ca = api.secret(MESH_SECRET, "ca.crt");
    let ca_key = KeyPair::from_pem(&api.secret(MESH_SECRET, "ca.key")).unwrap();
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::default();
    params.subject_alt_names = vec![SanType::URI(CLIENT.try_into().unwrap())];
    let certificate = params.signed_by(&key, &Issuer::from_ca_cert_pem(&ca, ca_key).unwrap());
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("tls.crt"), certificate.unwrap().pem()).unwrap();
    fs::write(folder.path().join("tls.key"), key.serialize_pem()).unwrap();
    fs::write(folder.path().join("ca.crt"), ca).unwrap();
    folder
}

#[test]
fn a_sidecar_gets_its_certificate_and_follows_its_ports() {
    let (application, address) = backend();
    let api = ApiServer::start([slice("shop", "web", "127.0.0.1", address.port(), "http")]);
    let controller = Controller::ready(&api);
    let sidecar = controller.sidecar(&["--pod-ips=127.0.0.1", "--mtls=strict", "--mesh-port=0"]);
    sidecar.logged("certificate signed");
    let mesh_port = crate::harness::mesh_port(&sidecar);

    let identity = identity(&api);
    let config = format!("mtls: {{mode: strict, identity: {:?}}}", identity.path());
    let manifest = pod("web-0", mesh_port).to_string();
    let client = Proxy::with_manifest(&manifest, &[address.to_string()], &config);
    for (declared, handling) in [("http", "http1"), ("kafka", "opaque")] {
        api.apply(slice("shop", "web", "127.0.0.1", address.port(), declared));
        await_handling(&sidecar, &address.to_string(), handling);
        Pair::new(client.dial(0), &application).exchange(GET, OK);
        let record = sidecar.json("/connections").pop().unwrap();
        assert_eq!(
            words(&record, &["handling", "reason"]),
            format!("{handling} declared")
        );
        assert!(record.to_string().contains(CLIENT), "{record}");
    }
    assert_eq!(controller.process.metric("controller_sidecars", ""), 1.);
}

#[test]
fn the_small_program_relays_by_itself_and_reads_no_manifests() {
    let (application, address) = backend();
    let mut command = Command::new(SIDECAR_BINARY);
    command
        .arg("--admin=0")
        .arg(format!("--forward=0={address}"));
    let proxy = Proxy::spawn(command, TempDir::new().unwrap(), "admin listening");
    Pair::new(proxy.dial(0), &application).exchange(GET, OK);
    for flag in ["--manifests=.", "--kubernetes", "--config=portwise.yaml"] {
        let output = Command::new(SIDECAR_BINARY)
            .args(["run", flag])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(2), "{flag}");
    }
}

#[test]
fn another_namespace_cannot_flood_a_pod_off_its_link() {
    let long_name = format!("example.org/{:x<60}", "");
    let ports: Value = (1..=100)
        .map(|port| json!({"port": port, "appProtocol": long_name}))
        .collect();
    let listing = |number| json!({"addresses": ["10.0.0.1"], "targetRef": {"name": number}});
    let mut objects = vec![slice("shop", "web", "10.0.0.1", 8080, "http")];
    for number in 0..20 {
        let mut flood = slice("other", &format!("flood-{number}"), "10.0.0.1", 1, "tcp");
        flood["ports"] = ports.clone();
        flood["endpoints"] = (0..1000).map(listing).collect();
        objects.push(flood);
    }
    let api = ApiServer::start(objects);
    let controller = Controller::ready(&api);
    let sidecar = controller.sidecar(&["--pod-ips=10.0.0.1"]);
    await_handling(&sidecar, "10.0.0.1:8080", "http1");
    api.apply(slice("shop", "web", "10.0.0.1", 8080, "kafka"));
    await_handling(&sidecar, "10.0.0.1:8080", "opaque");
    assert_eq!(sidecar.metric("discovery_errors_total", ""), 0.);
    controller
        .process
        .logged("the answer for 10.0.0.1 is too large, and leaves out other/flood");
}

#[test]
fn a_replica_knows_the_capabilities_of_a_pod_that_is_not_linked_to_it() {
    let controller = Controller::beside([pod("unreported", 4144)]);
    let count = |capability| {
        controller
            .process
            .metric("controller_injected_pods", capability)
    };
    assert_eq!([count("none"), count("typed-answers")], [1., 0.]);

    let report = json!({"version": 1, "capabilities": ["typed-answers", "from-a-later-release"]});
    let ended = json!({"terminated": {"message": report.to_string()}});
    let mut newer = pod("newer", 4144);
    newer["status"]["initContainerStatuses"] =
        json!([{"name": "portwise-redirect", "state": ended}, {"name": "portwise-proxy"}]);
    controller.api.apply(newer);
    eventually("the report", || {
        (count("typed-answers") == 1.).then_some(())
    });
    assert_eq!(count("none"), 1.);
}

/// Replaces 127.0.0.2 within `connect`, as Cilium and Calico do a ClusterIP with eBPF.
const SOCKET_BALANCER: &str = "
    #include <netinet/in.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int connect(int socket, const struct sockaddr *address, socklen_t size) {
        struct sockaddr_in to = *(const struct sockaddr_in *)address;
        if (to.sin_family != AF_INET) return syscall(SYS_connect, socket, address, size);
        if (to.sin_addr.s_addr == htonl(0x7f000002)) to.sin_addr.s_addr = htonl(0x7f000001);
        return syscall(SYS_connect, socket, &to, sizeof to);
    }
";

#[test]
fn a_network_that_replaces_cluster_ips_in_connect_is_noticed() {
    let controller = Controller::ready(&ApiServer::start([]));
    let honest = controller.sidecar(&[]);
    assert_eq!(honest.metric("socket_load_balancing", ""), 0.);

    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("balancer.c"), SOCKET_BALANCER).unwrap();
    let flags = ["-shared", "-fPIC", "-o", "balancer.so", "balancer.c"];
    assert!(
        Command::new("cc")
            .args(flags)
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new(SIDECAR_BINARY);
    command.env("LD_PRELOAD", folder.path().join("balancer.so"));
    command
        .arg("--admin=0")
        .arg("--credentials")
        .arg(honest.folder.path());
    command.arg(format!(
        "--controller=127.0.0.2:{}",
        controller.address.port()
    ));
    let sidecar = Proxy::spawn(command, folder, "admin listening");
    sidecar.logged("socketLB.hostNamespaceOnly=true");
    assert_eq!(sidecar.metric("socket_load_balancing", ""), 1.);
}
