//! Finds the sockets whose peers have vanished with data unacknowledged.
//!
//! Keepalive does not run while data is in flight, and the kernel retransmits for 15 minutes.
//! `TCP_USER_TIMEOUT` would cut that short, but also ends a live reader whose window stays closed.
//! So the kernel is asked which sockets keep sending and hear nothing at all. A live peer answers
//! every retransmission and every window probe.
//!
//! The kernel is asked about each socket that has sent, and not for a list of all. A list costs as much as the
//! network namespace has sockets, however idle they are and whoever owns them.

use std::{
    collections::{HashMap, HashSet},
    io,
    time::Duration,
};

use super::sock_diag::{Sample, SockDiag, SocketId};
use crate::io::net;

/// How long a peer must have acknowledged nothing before it counts as lost.
const SILENCE: Duration = Duration::from_secs(50);
/// How many tries a lost peer must also have missed since it was first suspected.
/// Window probes come up to
/// two minutes apart, so the silence alone shows nothing, and one may be on its way.
const MISSED_TRIES: u8 = 2;

pub struct LostPeers {
    diag: SockDiag,
    /// The sockets that had bytes unacknowledged at the last look.
    waiting: Vec<SocketId>,
    suspects: Suspects,
}

/// The sockets that had tries unanswered at the last look.
#[derive(Default)]
struct Suspects {
    by_cookie: HashMap<u64, Suspect>,
}

struct Suspect {
    /// The socket's tries at the first look since its peer last answered.
    first_tries: u8,
    since_last_ack: Duration,
}

impl LostPeers {
    /// How often to call [`Self::find`].
    pub const INTERVAL: Duration = Duration::from_secs(10);

    /// Fails where the kernel cannot be asked.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            diag: SockDiag::open()?,
            waiting: Vec::new(),
            suspects: Suspects::default(),
        })
    }

    /// Looks at the `sockets` that have sent since the last call, and at those that were waiting then.
    /// Returns the cookies of those whose peers are lost.
    pub fn find(&mut self, mut sockets: Vec<SocketId>) -> HashSet<u64> {
        sockets.append(&mut self.waiting);
        sockets.sort_unstable();
        sockets.dedup();
        let mut samples = Vec::new();
        self.waiting = Vec::new();
        for socket in sockets {
            match self.diag.unacknowledged(socket) {
                Ok(Some(sample)) => {
                    self.waiting.push(socket);
                    if sample.tries > 0 {
                        samples.push(sample);
                    }
                }
                // The socket may never send again, so it stays for a look with memory to spare.
                Err(error) if net::is_exhaustion(&error) => self.waiting.push(socket),
                Ok(None) | Err(_) => {}
            }
        }
        self.suspects.judge(samples)
    }
}

impl Suspects {
    fn judge(&mut self, samples: Vec<Sample>) -> HashSet<u64> {
        let mut suspects = HashMap::new();
        let mut lost = HashSet::new();
        for sample in samples {
            let Sample {
                cookie,
                tries,
                since_last_ack,
            } = sample;
            // With no answer, the silence has grown by the time between the looks.
            let first_tries = if let Some(last) = self.by_cookie.get(&cookie)
                && last.since_last_ack + LostPeers::INTERVAL / 2 < since_last_ack
                && last.first_tries <= tries
            {
                last.first_tries
            } else {
                tries
            };
            if since_last_ack >= SILENCE && tries - first_tries >= MISSED_TRIES {
                lost.insert(cookie);
            }
            suspects.insert(
                cookie,
                Suspect {
                    first_tries,
                    since_last_ack,
                },
            );
        }
        self.by_cookie = suspects;
        lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The look at which a socket is first found lost. Each has its tries and seconds of silence.
    fn lost_at(looks: &[(u8, u64)]) -> Option<usize> {
        let mut suspects = Suspects::default();
        looks.iter().position(|&(tries, seconds)| {
            let sample = Sample {
                cookie: 7,
                tries,
                since_last_ack: Duration::from_secs(seconds),
            };
            suspects.judge(vec![sample]).contains(&7)
        })
    }

    #[test]
    fn only_a_peer_that_answers_no_try_for_long_is_lost() {
        let vanished = [(4, 5), (6, 15), (6, 25), (7, 35), (7, 45), (8, 55)];
        assert_eq!(lost_at(&vanished), Some(5));
        let probed_seldom = [(1, 60), (1, 120), (1, 120), (2, 240)];
        assert_eq!(lost_at(&probed_seldom), None);
        let acknowledging_with_no_room = [(4, 5), (6, 2), (8, 1), (10, 20), (11, 3), (11, 100)];
        assert_eq!(lost_at(&acknowledging_with_no_room), None);
    }
}
