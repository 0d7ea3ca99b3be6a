//! Finds the sockets whose peers have vanished with data unacknowledged.
//!
//! Keepalive does not run while data is in flight, and the kernel retransmits for 15 minutes.
//! `TCP_USER_TIMEOUT` would cut that short, but also ends a live reader whose window stays closed.
//! So the kernel is asked which sockets keep sending and hear nothing at all. A live peer answers
//! every retransmission and every window probe.
//!
//! It is asked for each socket that has sent, and not for a list of all. A list costs as much as the
//! network namespace has sockets, however idle they are and whoever owns them.

use std::{
    collections::{HashMap, HashSet},
    io, mem,
    time::Duration,
};

use super::{
    Senders,
    sock_diag::{Sample, SockDiag, SocketId},
};
use crate::io::net;

/// A peer is lost after this long without an acknowledgement...
const SILENCE: Duration = Duration::from_secs(50);
/// ...if it has also missed this many tries since it was first suspected. Window probes come up to
/// two minutes apart, so the silence alone shows nothing, and one may be on its way.
const MISSED_TRIES: u8 = 2;

#[derive(Default)]
pub struct LostPeers {
    /// The sockets that had bytes unacknowledged at the last look.
    waiting: HashSet<SocketId>,
    /// By cookie, each socket that had tries unanswered at the last look.
    suspects: HashMap<u64, Suspect>,
}

struct Suspect {
    /// Its tries at the first look since its peer last answered.
    first_tries: u8,
    since_last_ack: Duration,
}

impl LostPeers {
    /// How often to call [`Self::find`].
    pub const INTERVAL: Duration = Duration::from_secs(10);

    /// Looks at the sockets that have sent, and returns the cookies of those whose peers are lost.
    pub fn find(&mut self, senders: &Senders) -> io::Result<HashSet<u64>> {
        self.waiting.extend(senders.take());
        if self.waiting.is_empty() {
            return Ok(HashSet::new());
        }
        let mut diag = match SockDiag::open() {
            Ok(diag) => diag,
            // They wait for a look that has a descriptor to spare.
            Err(error) if net::is_exhaustion(&error) => return Err(error),
            Err(error) => {
                self.waiting.clear();
                return Err(error);
            }
        };
        let mut samples = Vec::new();
        for socket in mem::take(&mut self.waiting) {
            let Some(sample) = diag.unacknowledged(socket)? else { continue };
            self.waiting.insert(socket);
            if sample.tries > 0 {
                samples.push(sample);
            }
        }
        Ok(self.judge(samples))
    }

    fn judge(&mut self, samples: Vec<Sample>) -> HashSet<u64> {
        let mut suspects = HashMap::new();
        let mut lost = HashSet::new();
        for sample in samples {
            let Sample { cookie, tries, since_last_ack } = sample;
            // With no answer, the silence has grown by the time between the looks.
            let unanswered = self.suspects.get(&cookie).filter(|last| {
                last.since_last_ack + Self::INTERVAL / 2 < since_last_ack
                    && last.first_tries <= tries
            });
            let first_tries = unanswered.map_or(tries, |last| last.first_tries);
            if since_last_ack >= SILENCE && tries - first_tries >= MISSED_TRIES {
                lost.insert(cookie);
            }
            suspects.insert(cookie, Suspect { first_tries, since_last_ack });
        }
        self.suspects = suspects;
        lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The look at which a socket is first found lost. Each has its tries and seconds of silence.
    fn lost_at(looks: &[(u8, u64)]) -> Option<usize> {
        let mut lost_peers = LostPeers::default();
        looks.iter().position(|&(tries, seconds)| {
            let sample = Sample { cookie: 7, tries, since_last_ack: Duration::from_secs(seconds) };
            lost_peers.judge(vec![sample]).contains(&7)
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
