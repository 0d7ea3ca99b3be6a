//! A sidecar's tunnels, against peers of the test's own, which may break the protocol's rules.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use portwise::wire::tunnel::{Frame, Reply};
use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, NamedGroup, RootCertStore, ServerConfig,
    ServerConnection, StreamOwned,
    crypto::{
        CryptoProvider,
        aws_lc_rs::{default_provider, kx_group::X25519},
    },
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use crate::{
    harness::{Peer, backend, eventually, mesh_port, prepared, slice},
    mesh::{Pods, pod},
    tunnels::connects,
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

/// The cryptography of a peer from before the post-quantum key exchange.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        kx_groups: vec![X25519],
        ..default_provider()
    })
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

/// Makes the client's sidecar dial its tunnels to a listener of the test's own.
fn divert_tunnels(pods: &Pods) -> TcpListener {
    let (listener, address) = backend();
    let manifest = pod(address.port()) + &slice("web", port(pods, 0), "tcp");
    pods.client.rewrite(&manifest);
    listener
}

/// Takes a tunnel as the server's sidecar would.
fn accept(pods: &Pods, listener: &TcpListener) -> StreamOwned<ServerConnection, TcpStream> {
    let Credentials { chain, key, roots } = credentials(pods.folders[1].path());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(chain, key)
        .unwrap();
    config.alpn_protocols = vec!["portwise/2".into()];
    let session = ServerConnection::new(config.into()).unwrap();
    StreamOwned::new(session, prepared(listener.accept().unwrap().0))
}

/// Reads one TLS record, with its header.
fn read_record(socket: &mut TcpStream) -> Vec<u8> {
    let mut record = vec![0; 5];
    socket.read_exact(&mut record).unwrap();
    let length = u16::from_be_bytes([record[3], record[4]]);
    record.resize(5 + usize::from(length), 0);
    socket.read_exact(&mut record[5..]).unwrap();
    record
}

/// The group of a ServerHello's key share (RFC 8446, sections 4.1.3 and 4.2.8).
fn chosen_group(record: &[u8]) -> NamedGroup {
    const SESSION_ID_AT: usize = 5 + 4 + 2 + 32;
    const KEY_SHARE: u16 = 51;
    let number = |at: usize| u16::from_be_bytes([record[at], record[at + 1]]);
    // The suite, the compression and the extensions' length follow the session id.
    let mut extension = SESSION_ID_AT + 1 + usize::from(record[SESSION_ID_AT]) + 2 + 1 + 2;
    while number(extension) != KEY_SHARE {
        extension += 4 + usize::from(number(extension + 2));
    }
    assert!(number(extension + 2) > 2, "it is a HelloRetryRequest");
    number(extension + 4).into()
}

fn copy_in_background(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    thread::spawn(move || io::copy(&mut from, &mut to));
}

#[test]
fn sidecars_agree_on_the_post_quantum_group_in_new_and_resumed_sessions() {
    let pods = Pods::start(&["tcp"]);
    let link = divert_tunnels(&pods);
    let mut open = Vec::new();
    for via in ["handshake", "resumption"] {
        let mut client = pods.client.dial(0);
        let mut near = prepared(link.accept().unwrap().0);
        let mut far = prepared(TcpStream::connect(("127.0.0.1", mesh_port(&pods.server))).unwrap());

        // The hello is larger than one segment of most networks.
        let client_hello = read_record(&mut near);
        let (first, second) = client_hello.split_at(1200);
        far.send(first);
        far.expect_silence();
        far.send(second);
        let server_hello = read_record(&mut far);
        assert_eq!(chosen_group(&server_hello), NamedGroup::X25519MLKEM768);

        near.send(&server_hello);
        copy_in_background(&near, &far);
        copy_in_background(&far, &near);
        let mut application = prepared(pods.backends[0].accept().unwrap().0);
        application.send(b"hello");
        client.expect(b"hello");
        assert_eq!(connects(&pods, via), 1.);
        open.push((client, application));
    }
}

#[test]
fn a_server_with_only_x25519_costs_no_further_round_trip() {
    let pods = Pods::start(&["tcp"]);
    let listener = divert_tunnels(&pods);
    let mut client = pods.client.dial(0);
    let mut tunnel = accept(&pods, &listener);
    let port = port(&pods, 0);
    expect(&mut tunnel, &Frame::Open { port }.write(0));
    assert_eq!(tunnel.conn.handshake_kind(), Some(HandshakeKind::Full));

    let reply = Frame::Reply(Reply::Open).write(0);
    let data = Frame::Data { length: 5 }.write(0);
    tunnel
        .write_all(&[&reply[..], &data, b"hello"].concat())
        .unwrap();
    client.expect(b"hello");
}

#[test]
fn a_client_with_only_x25519_costs_no_further_round_trip() {
    let pods = Pods::start(&["tcp"]);
    let mut tunnel = dial(&pods, "portwise/2");
    let port = port(&pods, 0);
    tunnel.write_all(&Frame::Open { port }.write(0)).unwrap();
    expect(&mut tunnel, &Frame::Reply(Reply::Open).write(0));
    assert_eq!(tunnel.conn.handshake_kind(), Some(HandshakeKind::Full));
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
