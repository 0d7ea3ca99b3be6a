//! Lists the sockets that have sent anything lately. Only their peers can owe an acknowledgement.

use std::{
    cell::Cell,
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use tokio::net::TcpStream;

use super::sock_diag::SocketId;
use crate::core::model::lock;

/// The sockets of all workers that have sent since the list was last taken.
#[derive(Default)]
pub struct Senders {
    /// How often the list has been taken.
    round: AtomicU32,
    sockets: Mutex<Vec<SocketId>>,
}

/// Puts one socket on the list, once in each round in which it sends.
pub(super) struct SendReporter {
    senders: Arc<Senders>,
    listed_in: Cell<Option<u32>>,
}

impl Senders {
    pub fn take(&self) -> Vec<SocketId> {
        let mut sockets = lock(&self.sockets);
        self.round.fetch_add(1, SeqCst);
        mem::take(&mut sockets)
    }
}

impl SendReporter {
    pub fn new(senders: Arc<Senders>) -> Self {
        Self {
            senders,
            listed_in: Cell::new(None),
        }
    }

    /// Lists the socket. Call this after the send: otherwise the list could be taken, and the socket seen with nothing
    /// unacknowledged, between the two.
    pub fn report(&self, stream: &TcpStream) {
        let round = Some(self.senders.round.load(SeqCst));
        if self.listed_in.get() == round {
            return;
        }
        self.listed_in.set(round);
        // If the socket has broken, reading will say so.
        if let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) {
            lock(&self.senders.sockets).push(SocketId { local, peer });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::net::TcpListener;

    use super::*;
    use crate::proxy::transport::Tcp;

    #[tokio::test]
    async fn a_lasting_socket_is_listed_once_for_each_round_in_which_it_sends() {
        let senders = Arc::new(Senders::default());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = listener.local_addr().unwrap();
        let tcp = Tcp::from(TcpStream::connect(peer).await.unwrap());
        let id = SocketId {
            local: tcp.local_address().unwrap(),
            peer,
        };
        tcp.try_send(b"young").unwrap();
        assert_eq!(senders.take(), []);

        tcp.keep_alive(&senders);
        assert_eq!(senders.take(), [id]);
        assert_eq!(senders.take(), []);

        tcp.try_send(b"one").unwrap();
        tcp.try_send(b"two").unwrap();
        assert_eq!(senders.take(), [id]);
        poll_fn(|cx| tcp.poll_send(cx, b"three")).await.unwrap();
        assert_eq!(senders.take(), [id]);
        tcp.finish();
        assert_eq!(senders.take(), [id]);
    }
}
