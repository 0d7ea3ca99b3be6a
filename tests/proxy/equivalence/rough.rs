//! What makes an h2c script rough: odd SETTINGS that change, bytes in pieces, and fields that churn
//! the HPACK tables.

use std::{
    cell::RefCell,
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::SocketAddr,
    time::Duration,
};

use fastrand::Rng;
use hyper::{
    HeaderMap,
    header::{HeaderName, HeaderValue},
};
use portwise::{model::Side, wire::http2::PREFACE};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    task::{spawn_local, yield_now},
    time::sleep,
};

use crate::h2c::raw::{ACK, CONTINUATION, END_HEADERS, HEADERS, SETTINGS};

/// The SETTINGS that a peer of the h2 crate begins with.
#[derive(Clone, Copy)]
pub struct Settings {
    pub initial_window: u32,
    pub table_size: u32,
    pub frame_size: u32,
    pub stream_limit: u32,
}

/// The rough conditions of one script.
pub struct Roughness {
    rng: Rng,
    /// No stream's window is smaller than this.
    narrowest_window: u32,
}

/// Who sent a SETTINGS frame that has yet to be acknowledged.
#[derive(PartialEq)]
enum Author {
    Peer,
    Relay,
}

/// One direction of a relayed connection.
struct Pump<'a> {
    rng: Rng,
    /// The SETTINGS that have gone this way, oldest first.
    sent: &'a RefCell<VecDeque<Author>>,
    /// The SETTINGS that have gone the other way, and whose acknowledgements come this way.
    owed: &'a RefCell<VecDeque<Author>>,
    /// What the sender itself allows, once it has said so.
    limits: Option<Settings>,
}

impl Roughness {
    pub fn new(seed: u64) -> Self {
        let windows = [1, 9, 300, 5_000];
        Self {
            rng: Rng::with_seed(seed),
            narrowest_window: windows[seed as usize % windows.len()],
        }
    }

    /// The same conditions for one more peer, which makes random choices of its own.
    pub fn fork(&mut self) -> Self {
        Self {
            rng: self.rng.fork(),
            narrowest_window: self.narrowest_window,
        }
    }

    /// The largest body that the narrowest window lets through in good time.
    pub fn largest_body(&self) -> usize {
        20 * self.narrowest_window as usize
    }

    pub fn window(&mut self) -> u32 {
        self.narrowest_window * self.rng.choice([1, 1, 2, 7, 1_000]).unwrap()
    }

    pub fn settings(&mut self) -> Settings {
        Settings {
            initial_window: self.window(),
            table_size: self.rng.choice([0, 70, 500, 4096, 65_536]).unwrap(),
            frame_size: self.rng.choice([16_384, 16_385, 70_000, 1 << 23]).unwrap(),
            stream_limit: self.rng.choice([1, 2, 5, 100]).unwrap(),
        }
    }

    /// Starts a relay to `target`, and returns its address.
    ///
    /// The relay cuts the bytes into pieces. It also adds SETTINGS, within those of the sender,
    /// since the h2 crate can change only its initial window in the middle of a connection.
    pub async fn relay(&mut self, target: SocketAddr) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut rng = self.rng.fork();
        spawn_local(async move {
            while let Ok((client, _)) = listener.accept().await {
                spawn_local(carry(client, target, rng.fork()));
            }
        });
        address
    }
}

async fn carry(mut client: TcpStream, target: SocketAddr, mut rng: Rng) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let [to_server_settings, to_client_settings] = <[RefCell<_>; 2]>::default();
    let mut pump = |sent, owed| Pump {
        rng: rng.fork(),
        sent,
        owed,
        limits: None,
    };
    let upload = pump(&to_server_settings, &to_client_settings);
    let download = pump(&to_client_settings, &to_server_settings);
    tokio::join!(
        upload.run(Side::Client, from_client, to_server),
        download.run(Side::Server, from_server, to_client),
    );
    Ok(())
}

impl Pump<'_> {
    async fn run(mut self, sender: Side, from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        let mut from = BufReader::new(from);
        // Either end's close or reset ends the frames.
        let _ = self.forward(sender, &mut from, &mut to).await;
        let _ = to.shutdown().await;
    }

    async fn forward(
        &mut self,
        sender: Side,
        from: &mut BufReader<ReadHalf<'_>>,
        to: &mut WriteHalf<'_>,
    ) -> io::Result<()> {
        let mut pending = Vec::new();
        if sender == Side::Client {
            pending.resize(PREFACE.len(), 0);
            from.read_exact(&mut pending).await?;
        }
        loop {
            // Frames that came together stay together, so that a piece can span several.
            if from.buffer().is_empty() {
                self.write_in_pieces(&pending, to).await?;
                pending.clear();
            }
            let mut frame = vec![0; 9];
            from.read_exact(&mut frame).await?;
            let length = u32::from_be_bytes([0, frame[0], frame[1], frame[2]]);
            frame.resize(9 + length as usize, 0);
            from.read_exact(&mut frame[9..]).await?;
            self.pass(&frame, &mut pending);
        }
    }

    /// Appends `frame` unless it answers the relay's own SETTINGS, and sometimes adds more of those.
    fn pass(&mut self, frame: &[u8], pending: &mut Vec<u8>) {
        let (kind, flags) = (frame[3], frame[4]);
        if kind == SETTINGS && flags & ACK != 0 {
            let author = self.owed.borrow_mut().pop_front();
            if author == Some(Author::Relay) {
                return;
            }
        } else if kind == SETTINGS {
            self.sent.borrow_mut().push_back(Author::Peer);
            self.note_limits(&frame[9..]);
        }
        pending.extend_from_slice(frame);

        let is_in_block = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS == 0;
        let Some(limits) = self.limits else {
            return;
        };
        if is_in_block || self.rng.u8(..20) != 0 {
            return;
        }
        let (id, value) = match self.rng.u8(..3) {
            0 => (1, self.rng.u32(..=limits.table_size)),
            1 => (3, self.rng.u32(1..=limits.stream_limit.clamp(1, 10))),
            _ => (5, self.rng.u32(16_384..=limits.frame_size)),
        };
        pending.extend([0, 0, 6, SETTINGS, 0, 0, 0, 0, 0, 0, id]);
        pending.extend(value.to_be_bytes());
        self.sent.borrow_mut().push_back(Author::Relay);
    }

    fn note_limits(&mut self, payload: &[u8]) {
        let limits = self.limits.get_or_insert(Settings {
            initial_window: 65_535,
            table_size: 4096,
            frame_size: 16_384,
            stream_limit: u32::MAX,
        });
        for &[_, id, ref value @ ..] in payload.as_chunks::<6>().0 {
            let value = u32::from_be_bytes(*value);
            match id {
                1 => limits.table_size = value,
                3 => limits.stream_limit = value,
                5 => limits.frame_size = value,
                _ => {}
            }
        }
    }

    async fn write_in_pieces(
        &mut self,
        mut bytes: &[u8],
        to: &mut WriteHalf<'_>,
    ) -> io::Result<()> {
        while !bytes.is_empty() {
            let most = self.rng.choice([3, 12, 100, 3_000, 40_000]).unwrap();
            let (piece, rest) = bytes.split_at(self.rng.usize(1..=most).min(bytes.len()));
            to.write_all(piece).await?;
            bytes = rest;
            // A pause makes sure that the receiver reads the piece by itself.
            if !bytes.is_empty() && self.rng.u8(..10) == 0 {
                sleep(Duration::from_millis(1)).await;
            }
            yield_now().await;
        }
        Ok(())
    }
}

/// Fields from a pool that is larger than a table, so that entries are added, reused and evicted.
pub fn churning_fields(rng: &mut Rng) -> HeaderMap {
    let mut fields = HeaderMap::new();
    for _ in 0..rng.usize(..12) {
        let number = rng.usize(..16);
        let length = match rng.u8(..100) {
            0 => 20_000,
            1..4 => 3_000,
            _ => rng.choice([0, 5, 126, 300]).unwrap(),
        };
        let text = rng.choice(["e", "~"]).unwrap().repeat(length);
        let mut value = HeaderValue::try_from(text).unwrap();
        value.set_sensitive(number == 0);
        fields.append(HeaderName::try_from(format!("x-{number}")).unwrap(), value);
    }
    fields
}

/// A digest of all fields but the one that a rule's filter adds.
pub fn digest(fields: &HeaderMap) -> u64 {
    let mut hasher = DefaultHasher::new();
    for field in fields.iter().filter(|(name, _)| *name != "filtered") {
        field.hash(&mut hasher);
    }
    hasher.finish()
}
