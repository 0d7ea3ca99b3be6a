//! Sends the [knocks](crate::core::model::knock) that a tunnel to another pod's mesh port needs.
//!
//! No knock is waited for, so a pod whose mesh port is open costs no time if its knocks are dropped.

use std::{net::SocketAddr, time::Duration};

use tokio::time::sleep;

use crate::{
    core::model::{CloseCause, ConnectError},
    proxy::transport::Path,
};

/// The pauses before a refused dial is made again. Its knock may have been lost or overtaken. They
/// are short, since a sidecar that is down refuses too, and another endpoint is waiting its turn.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(45)];
const REPEAT_INTERVAL: Duration = Duration::from_millis(400);

/// Knocks on `target`, and connects to the mesh port of its pod with `dial`.
pub async fn before<T>(
    target: SocketAddr,
    dial: impl AsyncFn() -> Result<T, ConnectError>,
) -> Result<T, ConnectError> {
    if !needs_knock(target) {
        return dial().await;
    }
    for pause in RETRY_PAUSES {
        send(target);
        match dial_while_knocking(target, &dial).await {
            Err(error) if error.cause == CloseCause::ConnectRefused => sleep(pause).await,
            outcome => return outcome,
        }
    }
    send(target);
    dial_while_knocking(target, &dial).await
}

/// Knocks on `target` at intervals, so that neither a lost knock nor a slow handshake leaves the
/// tunnel without one.
pub async fn repeat(target: SocketAddr) -> ! {
    loop {
        sleep(REPEAT_INTERVAL).await;
        if needs_knock(target) {
            send(target);
        }
    }
}

async fn dial_while_knocking<T>(target: SocketAddr, dial: impl AsyncFn() -> T) -> T {
    tokio::select! {
        biased;
        outcome = dial() => outcome,
        never = repeat(target) => never,
    }
}

/// No network lies between two ends on loopback.
fn needs_knock(target: SocketAddr) -> bool {
    !target.ip().is_loopback()
}

/// Sends one SYN, and closes its socket. A knock that cannot be sent is as good as lost.
fn send(target: SocketAddr) {
    if let Ok((socket, address)) = Path::Knock.prepare(target) {
        let _ = socket.connect(&address.into());
    }
}

#[cfg(test)]
mod tests {
    use std::{io::ErrorKind, net::TcpListener};

    use super::*;

    #[test]
    fn a_knock_gives_the_listener_no_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        send(listener.local_addr().unwrap());
        // A delayed ACK would have left by now.
        std::thread::sleep(Duration::from_millis(300));
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}
