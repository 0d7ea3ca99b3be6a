//! Plays any script on the two ends of a `portwise/2` tunnel, and checks that connections stay
//! apart.

use std::collections::VecDeque;

use portwise::{
    model::{Side, Sides},
    wire::tunnel::{Channel, FrameHeader, Reply, Stage},
};

const PORT: u16 = 80;
/// Counts of bytes at which a frame's acknowledgement wraps. No connection lives to send 2^64.
const WRAPS: [u64; 4] = [1 << 32, 2 << 32, 1 << 48, 1 << 63];

/// One sidecar, which uses its channel as the proxy does.
struct End {
    channel: Channel,
    /// What the peer has sent, and this end has not read.
    inbox: VecDeque<u8>,
    /// The number of its latest connection.
    connection: u8,
    /// Whether that connection's socket has not been dropped.
    has_socket: bool,
    sent: usize,
    received: usize,
    /// Whether that connection's counter has been moved near a wrap.
    is_forwarded: bool,
}

/// Each two bytes of `script` are one step. Returns how many connections the tunnel has carried.
pub fn check_script(script: &[u8]) -> u8 {
    let mut ends = Sides::from_fn(End::new);
    for step in script.chunks_exact(2) {
        let Sides { client, server } = &mut ends;
        let side = if step[0] & 1 == 0 {
            Side::Client
        } else {
            Side::Server
        };
        let (own, peer) = if side == Side::Client {
            (client, server)
        } else {
            (server, client)
        };
        let size = usize::from(step[1]);
        let lasts = match step[0] >> 1 & 15 {
            0..=2 => own.begin(side, peer),
            3 | 4 => own.send(side, size % 20, peer),
            5 if own.has_socket => peer.deliver(own.channel.finish()),
            6 if own.has_socket => own.close(peer),
            7 if own.has_socket => own.reset(peer),
            8 => own.read(side, size % 16, size / 16, peer),
            9 => own.send_until_near_wrap(step[1], peer),
            _ => own.read(side, usize::MAX, 4096, peer),
        };
        if !lasts || ends.client.connection == u8::MAX {
            break;
        }
    }
    ends.server.connection
}

/// Any bytes from a peer: nothing may panic, and how they are split may not matter.
pub fn check_input(bytes: &[u8]) {
    for side in [Side::Client, Side::Server] {
        let outcome = |size: usize| {
            let mut channel = Channel::new(side);
            channel.open(PORT);
            let mut output = Vec::new();
            let (opening, rest) = bytes.split_at(bytes.len().min(size_of::<FrameHeader>()));
            channel.read(opening, &mut []);
            channel.reply(Reply::Open);
            for piece in rest.chunks(size) {
                let mut room = vec![0; piece.len()];
                let progress = channel.read(piece, &mut room);
                assert_eq!(progress.taken, piece.len());
                output.extend_from_slice(&room[..progress.filled]);
            }
            (output, channel.stage(), channel.violation())
        };
        assert_eq!(outcome(usize::MAX), outcome(3));
    }
}

/// The byte at `offset` of what `from` sends in a connection.
fn byte(from: Side, connection: u8, offset: usize) -> u8 {
    connection.wrapping_mul(101).wrapping_add(offset as u8) ^ u8::from(from == Side::Server)
}

/// Each step returns whether the tunnel lasts.
impl End {
    fn new(side: Side) -> Self {
        Self {
            channel: Channel::new(side),
            inbox: VecDeque::new(),
            connection: 0,
            has_socket: false,
            sent: 0,
            received: 0,
            is_forwarded: false,
        }
    }

    fn deliver(&mut self, header: Option<FrameHeader>) -> bool {
        self.inbox.extend(header.into_iter().flatten());
        true
    }

    fn begin(&mut self, side: Side, peer: &mut Self) -> bool {
        if self.has_socket {
            return true;
        }
        let header = match side {
            Side::Client => self.channel.open(PORT),
            Side::Server => self.channel.reply(Reply::Open),
        };
        if header.is_none() {
            return true;
        }
        if side == Side::Client {
            assert!(!peer.has_socket, "a connection would queue behind the last");
            assert_eq!(
                (self.sent, peer.sent),
                (peer.received, self.received),
                "bytes are left"
            );
        }
        self.connection += 1;
        self.has_socket = true;
        self.sent = 0;
        self.received = 0;
        self.is_forwarded = false;
        peer.deliver(header)
    }

    fn send(&mut self, side: Side, length: usize, peer: &mut Self) -> bool {
        if self.has_socket
            && let Some(header) = self.channel.data(length)
        {
            peer.inbox.extend(header);
            let offsets = self.sent..self.sent + length;
            peer.inbox
                .extend(offsets.map(|offset| byte(side, self.connection, offset)));
            self.sent += length;
        }
        true
    }

    /// Acts as if this end had sent, and the peer had read, almost enough to wrap their counters.
    fn send_until_near_wrap(&mut self, choice: u8, peer: &mut Self) -> bool {
        let is_open = |end: &Self| end.has_socket && end.channel.stage() == Stage::Open;
        let is_first = self.sent == 0 && !self.is_forwarded && !self.channel.has_finished();
        // A frame that is on its way would acknowledge too little.
        if is_open(self) && is_open(peer) && is_first && self.inbox.is_empty() {
            let wrap = WRAPS[usize::from(choice) % WRAPS.len()];
            let count = wrap - u64::from(choice) / 8;
            self.channel.fast_forward(count, 0);
            peer.channel.fast_forward(0, count);
            self.is_forwarded = true;
        }
        true
    }

    fn close(&mut self, peer: &mut Self) -> bool {
        self.has_socket = false;
        peer.deliver(self.channel.close());
        self.channel.may_be_kept()
    }

    fn reset(&mut self, peer: &mut Self) -> bool {
        self.has_socket = false;
        if !self.channel.may_reset_in_band() {
            return false;
        }
        assert_eq!(self.sent, peer.received, "a reset would queue behind bytes");
        peer.deliver(self.channel.reset());
        self.channel.may_be_kept()
    }

    fn read(&mut self, side: Side, most: usize, room: usize, peer: &Self) -> bool {
        let input = self.inbox.make_contiguous();
        let mut output = vec![0; if self.has_socket { room } else { 0 }];
        let progress = self
            .channel
            .read(&input[..most.min(input.len())], &mut output);
        self.inbox.drain(..progress.taken);
        for got in &output[..progress.filled] {
            assert_eq!(*got, byte(side.other(), self.connection, self.received));
            self.received += 1;
        }
        let is_same = self.connection == peer.connection && self.channel.stage() == Stage::Open;
        if is_same && self.channel.peer_has_finished() {
            assert_eq!(self.received, peer.sent, "a FIN has overtaken bytes");
        }
        // Between two sound ends, only bytes that cross the server's reset are out of turn.
        let is_broken = self.channel.violation().is_some();
        assert!(!is_broken || (side == Side::Server && self.channel.stage() == Stage::Over));
        !is_broken && (self.has_socket || !self.channel.has_unread_data())
    }
}
