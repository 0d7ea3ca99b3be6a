//! A thread with a runtime of its own. A connection stays on the worker that accepted it.

use std::{io, net::TcpListener, sync::Arc, thread, time::Duration};

use tokio::{runtime, sync::oneshot};

use super::{
    Shared,
    connection::{self, Accepted},
};
use crate::net::Listener;

const SWEEP: Duration = Duration::from_secs(30);

pub struct Worker {
    stop: oneshot::Sender<()>,
    thread: thread::JoinHandle<()>,
}

impl Worker {
    /// `sockets` has one listener for each of the doors, in their order.
    pub fn spawn(
        number: usize,
        sockets: Vec<TcpListener>,
        shared: Arc<Shared>,
    ) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        for (index, socket) in sockets.into_iter().enumerate() {
            let _inside = runtime.enter();
            runtime.spawn(accept(Listener::new(socket)?, index, shared.clone()));
        }
        // The pulse is shared, so one beat serves every worker.
        if number == 0 {
            runtime.spawn(sweep(shared.clone()));
            runtime.spawn(async move { shared.relay.pulse.beat().await });
        }
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("worker".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self { stop, thread })
    }

    /// Drops every connection, and waits until that is done.
    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

async fn sweep(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        shared.balancers.sweep(&*shared);
    }
}

async fn accept(mut listener: Listener, door: usize, shared: Arc<Shared>) {
    let drain = shared.relay.pulse.drain_begun();
    let serve = async {
        while !shared.relay.pulse.is_draining() {
            let (client, peer) = listener.accept().await;
            let accepted = Box::new(Accepted { door, client: client.into(), peer });
            tokio::spawn(connection::serve(shared.clone(), accepted));
        }
    };
    tokio::select! {
        biased;
        () = serve => {}
        () = drain => {}
    }
}
