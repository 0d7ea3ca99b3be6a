//! The format of `tests/data/conversations/*.yaml`, and a player for it.

use std::{io::Read, net::SocketAddr, thread, time::Duration};

use portwise::model::{Fault, Handling, Side, Sides};
use serde::Deserialize;

use crate::harness::{Pair, Peer};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Conversation {
    pub name: String,
    /// The `appProtocol` of the declared run, if not the one that `handling` suggests.
    port: Option<String>,
    /// What the connection is getting at the end of a sniffed run.
    pub handling: Handling,
    /// The same for a declared run, if it differs.
    pub declared_handling: Option<Handling>,
    /// `METHOD PATH STATUS [GRPC-STATUS]` of each request that must be logged.
    pub requests: Option<Vec<String>>,
    /// `WHO CAUSE`.
    pub ending: Option<String>,
    pub fault: Option<Fault>,
    /// Whether it depends on there being one upstream, as `docs/balancing.md` lists.
    #[serde(default)]
    pub needs_pinning: bool,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Step {
    /// Bytes that must reach the other side before the next step.
    Client(Bytes),
    Server(Bytes),
    /// Client bytes that a declared port may hold until the next `client` or `fin` step.
    Begin(Bytes),
    /// Client bytes that a declared port must drop, and a sniffed one deliver.
    Bad(Bytes),
    /// On a declared port: the proxy's own response, or none for 0, and then the close.
    Refused(u16),
    Fin(Side),
    Reset(Side),
    /// The server sends these bytes and closes with the client's unread, which is a reset.
    ServerQuits(Bytes),
    /// Nothing arrives at this side for a while.
    Quiet(Side),
    Pause(u64),
}

/// In text, each character up to U+00FF is one byte.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Bytes {
    Text(String),
    Joined(Vec<Bytes>),
    Repeated {
        times: usize,
        of: Box<Bytes>,
    },
    Frame {
        frame: String,
        #[serde(default)]
        flags: u8,
        #[serde(default)]
        stream: u32,
        payload: Option<Box<Bytes>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Direct,
    Declared,
    Sniffed,
}

const FRAME_TYPES: [&str; 11] = [
    "DATA",
    "HEADERS",
    "PRIORITY",
    "RST_STREAM",
    "SETTINGS",
    "PUSH_PROMISE",
    "PING",
    "GOAWAY",
    "WINDOW_UPDATE",
    "CONTINUATION",
    "ALTSVC",
];

impl Bytes {
    fn render(&self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.chars().map(|c| u8::try_from(c).unwrap()).collect(),
            Self::Joined(parts) => parts.iter().flat_map(Self::render).collect(),
            Self::Repeated { times, of } => of.render().repeat(*times),
            Self::Frame {
                frame,
                flags,
                stream,
                payload,
            } => {
                let kind = FRAME_TYPES.iter().position(|it| it == frame).unwrap() as u8;
                let payload = payload.as_deref().map(Self::render).unwrap_or_default();
                [
                    &(payload.len() as u32).to_be_bytes()[1..],
                    &[kind, *flags],
                    &stream.to_be_bytes(),
                    &payload,
                ]
                .concat()
            }
        }
    }
}

impl Conversation {
    pub fn app_protocol(&self) -> &str {
        self.port
            .as_deref()
            .unwrap_or(match self.declared_handling.unwrap_or(self.handling) {
                Handling::Http1 => "http",
                Handling::H2c => "kubernetes.io/h2c",
                Handling::Websocket => "kubernetes.io/ws",
                Handling::Opaque | Handling::Undecided => "tcp",
            })
    }

    pub fn is_refused(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step, Step::Refused(_)))
    }

    /// Plays the steps, closes both ends, and checks that no further byte came to either.
    pub fn play(&self, pair: Pair, route: Route, dribble: bool) -> SocketAddr {
        let (Pair { mut ends, address }, mut held) = (pair, Vec::new());
        let mut finished = Sides::<bool>::default();
        // What a refusal leaves of the bad request at the backend: nothing, if it came in one piece.
        let mut droppable = Vec::new();
        for step in &self.steps {
            match step {
                Step::Begin(bytes) if route == Route::Declared => {
                    held.extend(bytes.render());
                    send(&mut ends.client, &bytes.render(), dribble);
                }
                Step::Bad(bytes) if route == Route::Declared => {
                    droppable = bytes.render();
                    ends.client.send(&droppable);
                    droppable.truncate(if droppable.len() > 30_000 { 300_000 } else { 0 });
                }
                Step::Client(bytes) | Step::Begin(bytes) | Step::Bad(bytes) => {
                    pass(
                        &mut ends,
                        Side::Client,
                        &std::mem::take(&mut held),
                        &bytes.render(),
                        dribble,
                    );
                }
                Step::Server(bytes) => pass(&mut ends, Side::Server, &[], &bytes.render(), dribble),
                Step::Refused(status) if route == Route::Declared => {
                    self.check_refusal(*status, &String::from_utf8(ends.client.rest()).unwrap());
                    let mut received = Vec::new();
                    let end = ends.server.read_to_end(&mut received);
                    assert!(
                        droppable.starts_with(&received),
                        "the backend got bad bytes"
                    );
                    // A body that is cut short must not look whole.
                    assert_eq!(end.is_err(), self.fault.unwrap().is_in_body(), "{end:?}");
                    return address;
                }
                Step::Refused(_) => {}
                Step::Fin(side) => {
                    ends[*side].fin();
                    let owed = if *side == Side::Client {
                        std::mem::take(&mut held)
                    } else {
                        Vec::new()
                    };
                    assert_eq!(ends[side.other()].rest(), owed);
                    finished[*side] = true;
                }
                Step::Reset(side) => return reset(ends, *side, &[], address),
                Step::ServerQuits(bytes) => {
                    ends.client.send(b"more of the body");
                    ends.server.peek(&mut [0]).unwrap();
                    ends.server.send(&bytes.render());
                    return reset(ends, Side::Server, &bytes.render(), address);
                }
                Step::Quiet(side) => ends[*side].expect_silence(),
                Step::Pause(milliseconds) => thread::sleep(Duration::from_millis(*milliseconds)),
            }
        }
        for side in [Side::Client, Side::Server]
            .into_iter()
            .filter(|side| !finished[*side])
        {
            ends[side].fin();
            assert_eq!(
                ends[side.other()].rest(),
                b"",
                "bytes that the {side} did not send"
            );
        }
        address
    }

    fn check_refusal(&self, status: u16, answer: &str) {
        if status == 0 {
            return assert_eq!(answer, "");
        }
        let fault = self.fault.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{answer}");
        assert!(
            head.contains(&format!(
                "Proxy-Status: portwise; error=http_request_error; details=\"{fault}\""
            )),
            "{answer}"
        );
        assert!(
            head.contains(&format!("Content-Length: {}\r\n", body.len())),
            "{answer}"
        );
        assert!(
            body.starts_with("portwise refused") && body.contains(fault.explanation()),
            "{answer}"
        );
    }
}

fn pass(
    ends: &mut Sides<std::net::TcpStream>,
    from: Side,
    held: &[u8],
    bytes: &[u8],
    dribble: bool,
) {
    let mut sender = ends[from].try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| send(&mut sender, bytes, dribble));
        ends[from.other()].expect(&[held, bytes].concat());
    });
}

/// With `dribble`, the first and last bytes go one by one, slowly enough to be read so.
fn send(stream: &mut std::net::TcpStream, mut bytes: &[u8], dribble: bool) {
    let total = bytes.len();
    while !bytes.is_empty() {
        let in_the_middle = total - bytes.len() >= 100 && bytes.len() > 100;
        let size = if !dribble {
            total
        } else if in_the_middle {
            bytes.len() - 100
        } else {
            1
        };
        stream.send(bytes.split_off(..size).unwrap());
        if dribble {
            thread::sleep(Duration::from_micros(50));
        }
    }
}

fn reset(
    ends: Sides<std::net::TcpStream>,
    side: Side,
    last_words: &[u8],
    address: SocketAddr,
) -> SocketAddr {
    let (quitter, mut other) = if side == Side::Client {
        (ends.client, ends.server)
    } else {
        (ends.server, ends.client)
    };
    quitter.abort();
    drop(quitter);
    other.expect(last_words);
    other.expect_reset();
    address
}
