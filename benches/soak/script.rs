//! A connection's whole conversation, which both ends derive from one seed. Each end compares
//! every byte that it receives, heads and frames included, with what the other must have sent.

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Opaque,
    Http1,
    H2c,
    Websocket,
}

pub const KINDS: [Kind; 4] = [Kind::Opaque, Kind::Http1, Kind::H2c, Kind::Websocket];
const MARK: &[u8] = b"/seed-";
const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";

pub struct Script {
    kind: Kind,
    seed: u64,
    rng: Rng,
    turn: u32,
}

pub struct Exchange {
    pub request: Vec<u8>,
    pub response: Vec<u8>,
    pub slow_server: bool,
    pub slow_client: bool,
    /// The server sends half of the response, and then an RST.
    pub server_resets: bool,
}

/// The seed that a connection's first bytes name, once enough of them have come.
pub fn seed_in(opening: &[u8]) -> Option<u64> {
    let digits = &opening[memchr::memmem::find(opening, MARK)? + MARK.len()..];
    u64::from_str_radix(std::str::from_utf8(digits.get(..16)?).ok()?, 16).ok()
}

impl Script {
    pub fn new(kind: Kind, seed: u64) -> Self {
        Self {
            kind,
            seed,
            rng: Rng::with_seed(seed),
            turn: 0,
        }
    }

    pub fn next(&mut self) -> Exchange {
        let (up, down) = (self.payload(), self.payload());
        let path = [MARK, format!("{:016x}", self.seed).as_bytes()].concat();
        let (first, stream) = (self.turn == 0, 2 * self.turn + 1);
        let once = |bytes: &'static [u8]| if first { bytes } else { &[] };
        self.turn += 1;
        let (request, response) = match self.kind {
            Kind::Opaque => ([b"\0", &path[..], &up].concat(), down),
            Kind::Http1 => {
                let length = format!(" HTTP/1.1\r\nContent-Length: {}\r\n\r\n", up.len());
                let head = format!(
                    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n",
                    down.len()
                );
                (
                    [b"PUT ", &path[..], length.as_bytes(), &up].concat(),
                    [head.as_bytes(), &down, b"\r\n0\r\n\r\n"].concat(),
                )
            }
            Kind::H2c => {
                let block = [&[0x83, 0x44, path.len() as u8][..], &path].concat();
                let preface = once(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
                (
                    [preface, once(SETTINGS), &http2(stream, &block, &up)].concat(),
                    [once(SETTINGS), &http2(stream, b"\x88", &down)].concat(),
                )
            }
            Kind::Websocket if first => {
                let upgrade = b"\r\nUpgrade: websocket\r\n\r\n";
                (
                    [b"GET ", &path[..], b" HTTP/1.1", upgrade].concat(),
                    [&b"HTTP/1.1 101 OK"[..], upgrade].concat(),
                )
            }
            Kind::Websocket => (websocket(0xff, b"mask", &up), websocket(0x7f, b"", &down)),
        };
        let [slow_server, slow_client, server_resets] =
            [20, 20, 100].map(|odds| self.rng.u32(..odds) == 0);
        Exchange {
            request,
            response,
            slow_server,
            slow_client,
            server_resets,
        }
    }

    fn payload(&mut self) -> Vec<u8> {
        let most = if self.rng.u32(..400) == 0 {
            4 << 20
        } else {
            2000
        };
        let mut payload = vec![0; self.rng.usize(2..most)];
        self.rng.fill(&mut payload);
        payload
    }
}

fn http2(stream: u32, block: &[u8], body: &[u8]) -> Vec<u8> {
    let frame = |kind: u8, flags: u8, payload: &[u8]| {
        [
            &(payload.len() as u32).to_be_bytes()[1..],
            &[kind, flags],
            &stream.to_be_bytes(),
            payload,
        ]
        .concat()
    };
    let data = body.chunks(16_384).map(|piece| frame(0, 0, piece));
    [frame(1, 4, block)]
        .into_iter()
        .chain(data)
        .chain([frame(0, 1, &[])])
        .collect::<Vec<_>>()
        .concat()
}

fn websocket(length_code: u8, mask: &[u8], payload: &[u8]) -> Vec<u8> {
    [
        &[0x82, length_code][..],
        &(payload.len() as u64).to_be_bytes(),
        mask,
        payload,
    ]
    .concat()
}
