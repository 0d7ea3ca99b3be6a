//! A proxy between scripted peers. `PORTWISE=FILE` runs that binary in place of the one just built.

use std::{
    env,
    net::TcpListener,
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use portwise::model::Side;
use socket2::{Domain, SockRef, Socket, Type};

use super::{hpack::Head, ledger::Stream, peer::ScriptedPeer, wire::*};
use crate::{
    h2c::H2C,
    harness::{BINARY, Proxy, backend, prepared, slice},
    web::service,
};

/// A proxy with two Services, `web` and `other`. Each has a listener and one endpoint.
pub struct Rig {
    pub proxy: Proxy,
    web: TcpListener,
    other: TcpListener,
}

/// A client of `web`, and the server at the end of its upstream.
pub struct Link {
    pub client: ScriptedPeer,
    pub server: ScriptedPeer,
    pub rig: Rig,
}

/// One stream, by its id on each side of the proxy.
#[derive(Clone, Copy)]
pub struct Call {
    pub at_client: u32,
    pub at_server: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Upload,
    Download,
}

/// One direction of one stream.
pub struct Flow<'a> {
    pub sender: &'a ScriptedPeer,
    pub sent_on: u32,
    pub receiver: &'a ScriptedPeer,
    pub received_on: u32,
}

/// Runs every case even if some fail, and then names those that did.
pub fn each_case<T>(cases: impl IntoIterator<Item = (impl ToString, T)>, check: impl Fn(T)) {
    let mut failed = Vec::new();
    for (name, case) in cases {
        if catch_unwind(AssertUnwindSafe(|| check(case))).is_err() {
            failed.push(name.to_string());
        }
    }
    assert!(failed.is_empty(), "these cases failed: {failed:?}");
}

pub fn both_ways(check: impl Fn(Direction)) {
    let cases = [
        ("upload", Direction::Upload),
        ("download", Direction::Download),
    ];
    each_case(cases, check);
}

/// A body in which a byte that is lost, repeated or moved shows.
pub fn body(size: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes
}

/// Keeps the kernel's buffers small, so that what a peer does not read stays in the proxy.
fn shrink_buffers(socket: &Socket) {
    socket.set_recv_buffer_size(64 * 1024).unwrap();
    socket.set_send_buffer_size(64 * 1024).unwrap();
    // The proxy's send buffer grows with the size of a segment.
    socket.set_tcp_mss(4000).unwrap();
}

impl Rig {
    pub fn start() -> Self {
        Self::with("", "")
    }

    /// Adds `routes` to the manifest, and `config` to the config file.
    pub fn with(routes: &str, config: &str) -> Self {
        let mut manifest = String::new();
        let [web, other] = ["web", "other"].map(|name| {
            let (listener, address) = backend();
            shrink_buffers(&SockRef::from(&listener));
            manifest += &(service(name, H2C, "") + &slice(name, address.port(), H2C));
            listener
        });
        let binary = env::var("PORTWISE").unwrap_or(BINARY.into());
        let in_place_of_ours = ["sh", "-c", r#"shift; exec "$0" "$@""#, &binary];
        let targets = ["web:web", "other:web"];
        let proxy = Proxy::under(&in_place_of_ours, &(manifest + routes), &targets, config);
        Self { proxy, web, other }
    }

    /// A client of `web` with a wide window for the connection.
    pub fn client(&self, settings: &[(u16, u32)]) -> ScriptedPeer {
        widened(self.dial(0, settings))
    }

    /// The server of the next upstream to `web`, with a wide window for the connection.
    pub fn server(&self, settings: &[(u16, u32)]) -> ScriptedPeer {
        widened(accept(&self.web, settings))
    }

    pub fn other_server(&self) -> ScriptedPeer {
        widened(accept(&self.other, &[]))
    }

    /// Checks that a new client gets a response from `other`.
    #[track_caller]
    pub fn assert_serves_another_client(&self) {
        let client = self.dial(1, &[]);
        let stream = client.request(END_STREAM, GET);
        let server = self.other_server();
        server.send_headers(server.accept(), END_STREAM, OK);
        assert!(client.head(stream).has(":status: 200"));
    }

    fn dial(&self, listener: usize, settings: &[(u16, u32)]) -> ScriptedPeer {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        shrink_buffers(&socket);
        let address = self.proxy.listeners[listener];
        socket.connect(&address.into()).unwrap();
        ScriptedPeer::new(prepared(socket.into()), Side::Client, settings)
    }
}

fn accept(listener: &TcpListener, settings: &[(u16, u32)]) -> ScriptedPeer {
    let (socket, _) = listener.accept().expect("an upstream connection");
    ScriptedPeer::new(prepared(socket), Side::Server, settings)
}

fn widened(peer: ScriptedPeer) -> ScriptedPeer {
    peer.grant(0, WIDE);
    peer
}

impl Direction {
    pub fn sender(self) -> &'static str {
        match self {
            Self::Upload => "a client",
            Self::Download => "a server",
        }
    }

    pub fn receiver(self) -> &'static str {
        match self {
            Self::Upload => "a server",
            Self::Download => "a client",
        }
    }

    /// The pseudo-headers of a message in this direction.
    pub fn pseudo_headers(self) -> &'static [u8] {
        match self {
            Self::Upload => GET,
            Self::Download => OK,
        }
    }
}

impl Link {
    pub fn start() -> Self {
        Self::toward(Direction::Upload, &[])
    }

    /// Gives `settings` to the peer that receives in `direction`.
    pub fn toward(direction: Direction, settings: &[(u16, u32)]) -> Self {
        let link = Self::narrow(Rig::start(), direction, settings);
        link.receiver(direction).grant(0, WIDE);
        link.settle();
        link
    }

    /// Gives `settings` to the peer that receives in `direction`, whose connection window stays at
    /// its default.
    pub fn narrow(rig: Rig, direction: Direction, settings: &[(u16, u32)]) -> Self {
        let (client, server) = match direction {
            Direction::Upload => (rig.client(&[]), accept(&rig.web, settings)),
            Direction::Download => (rig.dial(0, settings), rig.server(&[])),
        };
        let link = Self {
            client,
            server,
            rig,
        };
        link.settle();
        link
    }

    pub fn sender(&self, direction: Direction) -> &ScriptedPeer {
        match direction {
            Direction::Upload => &self.client,
            Direction::Download => &self.server,
        }
    }

    pub fn receiver(&self, direction: Direction) -> &ScriptedPeer {
        match direction {
            Direction::Upload => &self.server,
            Direction::Download => &self.client,
        }
    }

    /// Returns once each peer has received what the other's frames have caused so far.
    #[track_caller]
    pub fn settle(&self) {
        for peer in [&self.client, &self.server, &self.client, &self.server] {
            peer.sync();
        }
    }

    /// Sends a request's header block, and waits until the server has it.
    #[track_caller]
    pub fn call(&self, flags: u8, block: &[u8]) -> Call {
        Call {
            at_client: self.client.request(flags, block),
            at_server: self.server.accept(),
        }
    }

    /// Sends a response with no body, and checks that it arrives.
    #[track_caller]
    pub fn answer(&self, call: Call) {
        self.server.send_headers(call.at_server, END_STREAM, OK);
        assert!(self.client.whole(call.at_client).heads[0].has(":status: 200"));
    }

    /// Checks that both connections still carry a request and its response.
    #[track_caller]
    pub fn assert_works(&self) {
        self.answer(self.call(END_STREAM, GET));
        for peer in [&self.client, &self.server] {
            assert_eq!(peer.look(|ledger| ledger.go_away), None);
        }
    }

    /// Sends a head that the proxy may refuse, and returns the id of its stream at the client.
    #[track_caller]
    pub fn offer(&self, direction: Direction, block: &[u8]) -> u32 {
        if direction == Direction::Upload {
            return self.client.request(0, block);
        }
        let call = self.call(END_STREAM, GET);
        self.server.send_headers(call.at_server, 0, block);
        call.at_client
    }

    /// Begins a message on a new stream, with `fields` after its pseudo-headers.
    #[track_caller]
    pub fn begin(&self, direction: Direction, fields: &[u8]) -> Flow<'_> {
        let block = [direction.pseudo_headers(), fields].concat();
        self.begin_with(direction, |sender, stream| {
            sender.send_headers(stream, 0, &block);
        })
    }

    /// Begins a message on a new stream, whose head `send_head` sends, and waits for that to arrive.
    #[track_caller]
    pub fn begin_with(
        &self,
        direction: Direction,
        send_head: impl FnOnce(&ScriptedPeer, u32),
    ) -> Flow<'_> {
        let (sent_on, received_on) = match direction {
            Direction::Upload => {
                let stream = self.client.new_stream();
                send_head(&self.client, stream);
                (stream, self.server.accept())
            }
            Direction::Download => {
                let call = self.call(END_STREAM, GET);
                send_head(&self.server, call.at_server);
                (call.at_server, call.at_client)
            }
        };
        let flow = Flow {
            sender: self.sender(direction),
            sent_on,
            receiver: self.receiver(direction),
            received_on,
        };
        flow.head();
        flow
    }
}

impl Flow<'_> {
    #[track_caller]
    pub fn head(&self) -> Head {
        self.receiver.head(self.received_on)
    }

    pub fn received(&self) -> usize {
        self.receiver
            .look(|ledger| ledger.stream(self.received_on).body.len())
    }

    /// Sends `bytes`, and waits until they have arrived.
    #[track_caller]
    pub fn pass(&self, bytes: &[u8]) {
        let total = self.received() + bytes.len();
        self.sender.send_body(self.sent_on, bytes);
        self.receiver.wait("DATA", |ledger| {
            ledger.stream(self.received_on).body.len() == total
        });
    }

    /// Reads the message to its end, and grants `step` bytes whenever the stream's window is used up.
    #[track_caller]
    pub fn read(&self, step: u32) -> Stream {
        let id = self.received_on;
        loop {
            let what = format!("DATA after {} bytes", self.received());
            self.receiver.wait(&what, |ledger| {
                let stream = ledger.stream(id);
                stream.has_ended || stream.reset.is_some() || ledger.stream_receive_window(id) <= 0
            });
            let is_over = self.receiver.look(|ledger| {
                let stream = ledger.stream(id);
                stream.has_ended || stream.reset.is_some()
            });
            if is_over {
                return self.receiver.whole(id);
            }
            self.receiver.grant(id, step);
        }
    }

    /// Sends the `rest` of the body and ends the message, while the receiver [reads](Self::read).
    #[track_caller]
    pub fn finish(&self, rest: &[u8], step: u32) -> Stream {
        thread::scope(|scope| {
            scope.spawn(|| {
                self.sender.send_body(self.sent_on, rest);
                self.sender.end(self.sent_on);
            });
            self.read(step)
        })
    }
}
