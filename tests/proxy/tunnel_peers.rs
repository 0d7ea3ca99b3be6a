//! A sidecar's tunnels, against peers of the test's own, which may break the protocol's rules.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use portwise::wire::tunnel::{Frame, Reply};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{
    harness::{Peer, backend, eventually, mesh_port, prepared, slice},
    mesh::Pods,
};

struct Credentials {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    roots: RootCertStore,
}

fn credentials(folder: &Path) -> Credentials {
    let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).unwrap();
    Credentials {
        chain: vec![certificate("tls.crt")],
        key,
        roots,
    }
}

fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// Dials the server's sidecar as the client's would.
fn dial(pods: &Pods, alpn: &str) -> StreamOwned<ClientConnection, TcpStream> {
    let socket = TcpStream::connect(("127.0.0.1", mesh_port(&pods.server))).unwrap();
    StreamOwned::new(session(pods, vec![alpn.into()]), prepared(socket))
}

fn session(pods: &Pods, alpn: Vec<Vec<u8>>) -> ClientConnection {
    let Credentials { chain, key, roots } = credentials(pods.folders[0].path());
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut config = builder
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)
        .unwrap();
    config.alpn_protocols = alpn;
    ClientConnection::new(config.into(), "sidecar".try_into().unwrap()).unwrap()
}

fn expect(stream: &mut impl Read, bytes: &[u8]) {
    let mut got = vec![0; bytes.len()];
    stream.read_exact(&mut got).unwrap();
    assert_eq!(got, bytes);
}

fn port(pods: &Pods, index: usize) -> u16 {
    pods.backends[index].local_addr().unwrap().port()
}

#[test]
fn a_client_may_change_its_tls_keys() {
    let pods = Pods::start(&["tcp"]);
    let mut tunnel = dial(&pods, "portwise/2");
    tunnel
        .write_all(
            &Frame::Open {
                port: port(&pods, 0),
            }
            .write(0),
        )
        .unwrap();
    let mut application = prepared(pods.backends[0].accept().unwrap().0);
    expect(&mut tunnel, &Frame::Reply(Reply::Open).write(0));
    for round in 1..=3 {
        tunnel.conn.refresh_traffic_keys().unwrap();
        tunnel
            .write_all(&Frame::Data { length: 3 }.write(0))
            .unwrap();
        tunnel.write_all(b"ask").unwrap();
        application.expect(b"ask");
        application.send(b"answer");
        expect(&mut tunnel, &Frame::Data { length: 6 }.write(3 * round));
        expect(&mut tunnel, b"answer");
    }
    tunnel.write_all(&Frame::Fin.write(18)).unwrap();
    assert!(application.rest().is_empty());
    drop(application);
    expect(&mut tunnel, &Frame::End.write(9));
}

#[test]
fn a_client_of_another_tunnel_protocol_reaches_no_application() {
    let pods = Pods::start(&["tcp"]);
    let mut tunnel = dial(&pods, "portwise/1");
    let error = tunnel.write_all(&port(&pods, 0).to_be_bytes()).unwrap_err();
    assert!(
        error.to_string().contains("NoApplicationProtocol"),
        "{error}"
    );
    eventually("the refusal is counted", || {
        let refused = pods
            .server
            .metric("connections_closed_total", r#"cause="tls-failed""#);
        (refused == 1.).then_some(())
    });
    pods.backends[0].set_nonblocking(true).unwrap();
    assert!(pods.backends[0].accept().is_err());
}

#[test]
fn a_kept_tunnel_can_name_no_other_port_and_carries_no_stray_bytes() {
    let pods = Pods::start(&["tcp", "tcp"]);
    let open = |index| {
        Frame::Open {
            port: port(&pods, index),
        }
        .write(0)
    };
    let stray = [&Frame::Data { length: 1 }.write(0)[..], b"x", &open(0)].concat();
    for overstep in [&open(1)[..], &stray] {
        let mut tunnel = dial(&pods, "portwise/2");
        for _ in 0..2 {
            tunnel.write_all(&open(0)).unwrap();
            let mut application = prepared(pods.backends[0].accept().unwrap().0);
            expect(&mut tunnel, &Frame::Reply(Reply::Open).write(0));
            tunnel.write_all(&Frame::Fin.write(0)).unwrap();
            assert!(application.rest().is_empty());
            drop(application);
            expect(&mut tunnel, &Frame::End.write(0));
        }
        tunnel.write_all(overstep).unwrap();
        assert_eq!(tunnel.read(&mut [0]).unwrap(), 0);
    }
    assert_eq!(pods.server.json("/connections").len(), 4);
}

#[test]
fn a_server_takes_no_connection_on_a_tunnel_that_is_two_seconds_old() {
    let pods = Pods::start(&["tcp"]);
    let open = Frame::Open {
        port: port(&pods, 0),
    }
    .write(0);
    let mut tunnel = dial(&pods, "portwise/2");
    tunnel.write_all(&open).unwrap();
    let mut application = prepared(pods.backends[0].accept().unwrap().0);
    expect(&mut tunnel, &Frame::Reply(Reply::Open).write(0));
    // A connection that has begun goes on.
    thread::sleep(Duration::from_secs(2));
    tunnel.write_all(&Frame::Fin.write(0)).unwrap();
    assert!(application.rest().is_empty());
    drop(application);
    expect(&mut tunnel, &Frame::End.write(0));
    let _ = tunnel.write_all(&open);
    assert!(!matches!(tunnel.read(&mut [0]), Ok(1..)));
    assert_eq!(pods.server.json("/connections").len(), 1);
}

#[test]
fn a_fin_long_after_close_notify_cuts_no_response_short() {
    const SIZE: usize = 12_000_000;
    let (application, address) = backend();
    let terminate = |folder: &Path| {
        let [certificate, key] = ["tls.crt", "tls.key"].map(|name| folder.join(name));
        let port = address.port();
        format!("inboundPorts: [{{port: {port}, tlsCert: {certificate:?}, tlsKey: {key:?}}}]")
    };
    let manifest = slice("web", address.port(), "tcp");
    let pods = Pods::configured(&manifest, terminate, |_| vec![address.to_string()]);
    let mut client = StreamOwned::new(session(&pods, Vec::new()), pods.client.dial(0));
    client.write_all(b"ask").unwrap();
    client.conn.send_close_notify();
    client.flush().unwrap();
    thread::spawn(move || {
        let mut server = prepared(application.accept().unwrap().0);
        assert_eq!(server.rest(), b"ask");
        server.send(&vec![7; SIZE]);
    });
    let mut received = 0;
    let mut piece = vec![0; 100_000];
    while received < SIZE && pods.server.metric("open_connections", "") > 0. {
        client.read_exact(&mut piece).unwrap();
        received += piece.len();
        thread::sleep(Duration::from_millis(20));
    }
    // It fails if the sidecar has closed its side already.
    let _ = client.sock.shutdown(std::net::Shutdown::Write);
    assert_eq!(
        received + client.read_to_end(&mut Vec::new()).unwrap(),
        SIZE
    );
}
