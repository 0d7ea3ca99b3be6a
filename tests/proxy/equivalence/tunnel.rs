//! Connections that end in every way, one after another on reused tunnels and several at once.

use std::{
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
};

use fastrand::Rng;

use super::{Transcript, assert_same, content, describe, seeds, size};
use crate::{
    harness::{Peer, prepared},
    mesh::Pods,
    tunnels::connects,
};

const CLIENTS: usize = 4;
const CONNECTIONS: usize = 12;

/// How the first to be done leaves, after a request and its response.
#[derive(Clone, Copy, Debug)]
enum Ending {
    /// It half-closes, and the other has more to say.
    Fin,
    Reset,
    /// It resets in the middle of more bytes.
    ResetWhileSending,
    /// It closes, and the other goes on sending.
    CloseEarly,
}

struct Script {
    id: usize,
    request: usize,
    response: usize,
    more: usize,
    ending: Ending,
    client_leaves: bool,
}

impl Script {
    fn new(id: usize) -> Self {
        use Ending::{CloseEarly, Fin, Reset, ResetWhileSending};
        let rng = &mut Rng::with_seed(id as u64);
        Self {
            id,
            request: size(rng),
            response: size(rng),
            more: size(rng),
            ending: rng
                .choice([Fin, Fin, Fin, Reset, ResetWhileSending, CloseEarly])
                .unwrap(),
            client_leaves: rng.bool(),
        }
    }

    fn play_client(&self, mut stream: TcpStream) -> String {
        stream.send(&[&self.id.to_be_bytes()[..], &content(self.id, self.request)].concat());
        stream.expect(&[b"!", &content(self.id + 1, self.response)[..]].concat());
        // Neither leaves before the other has had the exchange.
        if self.client_leaves {
            return self.leave(stream);
        }
        stream.send(b"!");
        self.stay(stream)
    }

    fn play_server(&self, mut stream: TcpStream) -> String {
        stream.expect(&content(self.id, self.request));
        stream.send(&[b"!", &content(self.id + 1, self.response)[..]].concat());
        if self.client_leaves {
            return self.stay(stream);
        }
        stream.expect(b"!");
        self.leave(stream)
    }

    fn leave(&self, mut stream: TcpStream) -> String {
        match self.ending {
            Ending::Fin => {
                stream.fin();
                return describe(self.id + 2, &stream.rest());
            }
            Ending::Reset => stream.abort(),
            Ending::ResetWhileSending => {
                stream.send(&content(self.id + 2, self.more));
                stream.abort();
            }
            Ending::CloseEarly => {}
        }
        "left".to_owned()
    }

    fn stay(&self, mut stream: TcpStream) -> String {
        let mut rest = Vec::new();
        let end = stream.read_to_end(&mut rest).map_err(|error| error.kind());
        let more = content(self.id + 2, self.more);
        assert!(
            more.starts_with(&rest),
            "{}: bytes of another connection",
            self.id
        );
        match self.ending {
            Ending::Fin => stream.send(&more),
            Ending::CloseEarly => {
                let mut writes = std::iter::repeat_with(|| stream.write_all(&[0xff; 4096]));
                let error = writes.find_map(Result::err).unwrap().kind();
                assert!(matches!(
                    error,
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
                ));
            }
            Ending::Reset | Ending::ResetWhileSending => {}
        }
        format!("{end:?}")
    }
}

fn play(seed: u64, to: SocketAddr, server: &TcpListener, transcript: &Transcript) {
    thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || {
                for turn in 0..CONNECTIONS {
                    let id = 3 * ((seed as usize * CLIENTS + client) * CONNECTIONS + turn);
                    let stream = prepared(TcpStream::connect(to).unwrap());
                    transcript.note(format!(
                        "client {id}: {}",
                        Script::new(id).play_client(stream)
                    ));
                }
            });
        }
        for _ in 0..CLIENTS * CONNECTIONS {
            let mut stream = prepared(server.accept().unwrap().0);
            scope.spawn(move || {
                let mut id = [0; size_of::<usize>()];
                stream.read_exact(&mut id).unwrap();
                let id = usize::from_be_bytes(id);
                transcript.note(format!(
                    "server {id}: {}",
                    Script::new(id).play_server(stream)
                ));
            });
        }
    });
}

#[test]
fn connections_on_reused_tunnels_end_as_direct_ones_do() {
    let pods = Pods::start(&["tcp"]);
    let server = &pods.backends[0];
    let transcript = Transcript::default();
    for seed in seeds(0..8) {
        play(seed, server.local_addr().unwrap(), server, &transcript);
        let direct = transcript.take();
        play(seed, pods.client.listeners[0], server, &transcript);
        assert_same(seed, &direct, &transcript.take());
    }
    assert!(connects(&pods, "reuse") > connects(&pods, "") / 3.);
}
