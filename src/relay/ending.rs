//! The three ways in which a connection ends.

use std::{future::poll_fn, io::ErrorKind, task::Poll, time::Duration};

use tokio::time::timeout;

use super::{
    flow::{self, Failure, State},
    pump::Pump,
};
use crate::{
    model::{CloseCause, Closer, Side},
    wire::{Refusal, http1},
};

/// How long a peer is given to take the last bytes before a reset, or to hang up after a refusal.
const GRACE: Duration = Duration::from_secs(1);

impl Pump<'_, '_> {
    /// Closing the sockets sends whatever FIN is still owed, after the last byte.
    pub fn close(&mut self, by: Closer, cause: CloseCause) {
        self.watcher.report.close(by, cause, None);
        self.orderly = true;
    }

    /// Resets the surviving leg, after giving it what the broken one had sent. A server that answers
    /// 401 and closes without reading the body causes such a reset, and its answer must arrive.
    pub async fn pass_on(&mut self, failure: Failure) {
        let (broken, survivor) = (failure.side, &self.sockets[failure.side.other()]);
        let last_words = async {
            let ended = poll_fn(|cx| match self.advance(broken, cx) {
                Ok(State::Blocked | State::Reading) => Poll::Pending,
                Ok(State::Busy) => {
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
                outcome => Poll::Ready(matches!(outcome, Ok(State::Ended))),
            });
            let ended = ended.await;
            if survivor.all_sent().await.is_ok() && ended && failure.follows_fin() {
                survivor.finish();
            }
        };
        let _ = timeout(GRACE, last_words).await;
        let (cause, detail) = match failure.error.kind() {
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => (CloseCause::Reset, None),
            _ => (CloseCause::PeerLost, Some(format!("lost the {broken}: {}", failure.error))),
        };
        self.watcher.report.close(broken.into(), cause, detail);
    }

    /// Gives the client what it is owed, and closes.
    pub async fn refuse(&mut self, refusal: Refusal) {
        let (cause, answer) = match refusal {
            Refusal::Mismatch => (CloseCause::Mismatch, None),
            Refusal::BadRequest { fault, answer } => {
                (CloseCause::BadRequest, answer.then(|| http1::answer(fault)))
            }
        };
        self.watcher.report.close(Closer::Proxy, cause, None);
        let (client, responses) = (&self.sockets.client, &mut self.flows.server);
        self.sockets.server.finish();
        let dropped = self.watcher.inspector.withheld(Side::Server);
        responses.replace_withheld(dropped, answer.unwrap_or_default().as_bytes());
        if poll_fn(|cx| responses.poll_flush(cx, client, 0)).await.is_err() {
            return;
        }
        client.finish();
        self.orderly = true;
        // Closing with bytes unread would send an RST, which can destroy the answer on its way
        // (RFC 9112, section 9.6).
        let discard = poll_fn(|cx| flow::poll_discard(cx, Side::Client, client, &mut self.watcher));
        let _ = timeout(GRACE, discard).await;
    }
}
