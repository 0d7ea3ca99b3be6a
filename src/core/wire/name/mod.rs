//! Names a protocol from a connection's first bytes, for diagnosis only. A wrong name is worse
//! than none.

mod binary;
mod detail;
mod text;

pub use detail::Detail;

use super::{
    Event,
    sniff::{Sniffer, Verdict},
};
use crate::core::model::{Protocol, Side, Sides};

/// No test looks further than this into either side's bytes, but for the end of a first line.
const WINDOW: usize = 128;
const LINE_WINDOW: usize = 1024;
/// One TLS record, which holds any hello in use.
const DETAIL_WINDOW: usize = 5 + 16 * 1024;
const LONGEST_REQUEST_LINE: usize = 32 * 1024;

/// Collects each side's first bytes until they have said all that they will.
#[derive(Debug)]
pub struct Namer {
    seen: Sides<Vec<u8>>,
    /// Names HTTP on a port that is declared opaque. A request line can outrun the window.
    http: Sniffer,
    /// The name, while its detail is still to come.
    name: Option<Protocol>,
}

impl Default for Namer {
    fn default() -> Self {
        Self {
            seen: Sides::default(),
            http: Sniffer::new(LONGEST_REQUEST_LINE),
            name: None,
        }
    }
}

impl Namer {
    /// Says whether more bytes could be of use.
    pub fn feed(&mut self, from: Side, bytes: &[u8], emit: &mut dyn FnMut(Event)) -> bool {
        let mut rest = bytes;
        let Some(name) = self.name.or_else(|| self.find_name(from, &mut rest)) else {
            let is_full = |side| self.seen[side].len() >= window(side, &self.seen[side]);
            return !(is_full(Side::Server)
                || (is_full(Side::Client) && self.http.verdict() != Verdict::Undecided));
        };
        if self.name.replace(name).is_none() {
            emit(Event::Observed(name));
        }
        // A server that answers has had all that it needs of the opening.
        if from == Side::Server || !matches!(name, Protocol::Kafka | Protocol::Tls) {
            return false;
        }
        let seen = &mut self.seen.client;
        let most = if name == Protocol::Tls {
            DETAIL_WINDOW
        } else {
            LINE_WINDOW
        };
        fill(seen, &mut rest, most);
        let Some(detail) = detail::read(name, seen) else {
            return seen.len() < most;
        };
        emit(Event::Detail(Box::new(detail)));
        false
    }

    /// Leaves in `bytes` what did not fit in the window.
    fn find_name(&mut self, from: Side, bytes: &mut &[u8]) -> Option<Protocol> {
        match self.http.feed(from, bytes) {
            Verdict::Http1 => return Some(Protocol::Http1),
            Verdict::H2c => return Some(Protocol::H2c),
            Verdict::Opaque | Verdict::Undecided => {}
        }
        let seen = &mut self.seen[from];
        fill(seen, bytes, WINDOW);
        let most = window(from, seen);
        fill(seen, bytes, most);
        let seen = Sides::from_fn(|side| &self.seen[side][..]);
        binary::name(seen).or_else(|| text::name(seen))
    }
}

fn window(side: Side, seen: &[u8]) -> usize {
    let start = &seen[..seen.len().min(WINDOW)];
    // A method and the start of a long URL.
    let is_long_line = start.iter().take(16).any(|it| *it == b' ')
        && start.iter().all(|it| (b' '..=b'~').contains(it));
    if side == Side::Client && is_long_line {
        LINE_WINDOW
    } else {
        WINDOW
    }
}

fn fill(seen: &mut Vec<u8>, bytes: &mut &[u8], most: usize) {
    let (taken, rest) = bytes.split_at(bytes.len().min(most.saturating_sub(seen.len())));
    seen.extend_from_slice(taken);
    *bytes = rest;
}
