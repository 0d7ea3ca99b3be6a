//! A thread with a runtime of its own. A connection stays on the worker that accepted it.

use std::{
    collections::HashSet,
    io,
    net::{SocketAddr, TcpListener},
    rc::Rc,
    sync::{Arc, mpsc},
    thread,
};

use tokio::{
    runtime::{Builder, LocalOptions, LocalRuntime},
    sync::watch,
    task::spawn_local,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{capacity::Capacity, listeners::Role};
use crate::{
    core::{config::Config, model::CloseCause},
    io::{net::Listener, vital::Vital},
    proxy::{
        accept::{Accepted, Addresses, ConnLimit},
        inbound::{self, Inbound},
        outbound::{self, Outbound},
        transport::Senders,
        tunnel::TunnelPool,
        worker::{Events, KEEPALIVE_TICK, Worker},
    },
};

/// Admits connections, and hands each to its direction. Every worker has a clone.
#[derive(Clone)]
pub struct Acceptor {
    pub inbound: Arc<Inbound>,
    pub outbound: Arc<Outbound>,
    pub capacity: Capacity,
    pub limit: ConnLimit,
    pub lifecycle: Lifecycle,
    pub senders: Arc<Senders>,
    /// The cookies of the sockets whose peers have vanished.
    pub lost_peers: watch::Receiver<HashSet<u64>>,
}

/// How the proxy is told to stop, and what it then waits for.
#[derive(Clone, Default)]
pub struct Lifecycle {
    /// Cancelled when the drain begins.
    pub drain: CancellationToken,
    /// Cancelled when the proxy has stopped, and its threads are to end.
    pub stopped: CancellationToken,
    pub accept_loops: TaskTracker,
    pub connections: TaskTracker,
}

/// One worker's copy of a listener.
pub struct WorkerSocket {
    pub address: SocketAddr,
    pub role: Role,
    pub socket: TcpListener,
}

/// Starts a worker. Once the proxy has stopped, its thread drops every connection and ends.
pub fn spawn(
    config: Arc<Config>,
    acceptor: Acceptor,
    sockets: Vec<WorkerSocket>,
) -> io::Result<thread::JoinHandle<()>> {
    let (report_start, started) = mpsc::channel();
    let thread = thread::Builder::new()
        .name("worker".into())
        .spawn(move || {
            let _vital = Vital;
            let tunnels = TunnelPool::new(acceptor.limit.budget.clone());
            let events = Events::new(acceptor.senders.clone());
            let max_pipes = acceptor.capacity.pipes_per_worker;
            let worker = Rc::new(Worker::new(&config, max_pipes, tunnels, events));
            match start_runtime(&worker, &acceptor, sockets) {
                Ok(runtime) => {
                    let _ = report_start.send(Ok(()));
                    let stopped = acceptor.lifecycle.stopped.clone();
                    runtime
                        .block_on(stopped.run_until_cancelled(pass_on_events(&worker, acceptor)));
                    // The connections that go with the runtime must start no task.
                    worker.tunnels.close();
                }
                Err(error) => _ = report_start.send(Err(error)),
            }
        })?;
    started.recv().map_err(io::Error::other)??;
    Ok(thread)
}

fn start_runtime(
    worker: &Rc<Worker>,
    acceptor: &Acceptor,
    sockets: Vec<WorkerSocket>,
) -> io::Result<LocalRuntime> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default())?;
    for WorkerSocket {
        address,
        role,
        socket,
    } in sockets
    {
        let _inside = runtime.enter();
        let accept_loop =
            acceptor
                .clone()
                .accept(Listener::new(socket)?, address, role, worker.clone());
        runtime.spawn_local(acceptor.lifecycle.accept_loops.track_future(accept_loop));
    }
    Ok(runtime)
}

/// Turns the clock, and what other threads say, into the worker's own events.
async fn pass_on_events(worker: &Worker, mut acceptor: Acceptor) {
    let events = &worker.events;
    let ticks = async {
        loop {
            tokio::time::sleep(KEEPALIVE_TICK).await;
            events.tick();
            worker.tunnels.sweep();
        }
    };
    let drain = async {
        acceptor.lifecycle.drain.cancelled().await;
        events.begin_drain();
        worker.tunnels.close();
    };
    let losses = async {
        while acceptor.lost_peers.changed().await.is_ok() {
            events.announce_lost(acceptor.lost_peers.borrow_and_update().clone());
        }
    };
    tokio::join!(ticks, drain, losses);
}

impl Acceptor {
    /// Accepts connections until the drain begins.
    async fn accept(
        self,
        mut listener: Listener,
        address: SocketAddr,
        role: Role,
        worker: Rc<Worker>,
    ) {
        let _vital = Vital;
        let accept_all = async {
            loop {
                let (stream, client) = listener.accept().await;
                let addresses = Addresses {
                    client,
                    listener: address,
                };
                self.admit(
                    Accepted {
                        socket: stream.into(),
                        addresses,
                    },
                    role,
                    &worker,
                );
            }
        };
        tokio::select! {
            biased;
            () = worker.events.draining() => {}
            never = accept_all => never,
        }
    }

    /// Serves a connection in a task of its own, if there is room for it.
    fn admit(&self, accepted: Accepted, role: Role, worker: &Rc<Worker>) {
        let Some(permit) = self.limit.try_admit() else {
            return self.reject(&accepted, role);
        };
        let worker = worker.clone();
        match role {
            Role::Inbound(listener) => spawn_local(inbound::serve(
                self.inbound.clone(),
                worker,
                accepted,
                listener,
                permit,
            )),
            Role::Outbound(listener) => spawn_local(outbound::serve(
                self.outbound.clone(),
                worker,
                accepted,
                listener,
                permit,
            )),
        };
    }

    /// Resets a connection here and now, so that a burst cannot take descriptors that others count on.
    fn reject(&self, accepted: &Accepted, role: Role) {
        let error = CloseCause::ConnectionLimit.because(format!(
            "{} connections are open, or more; raise limits.connections or the limit on open files",
            self.capacity.connections
        ));
        match role {
            Role::Inbound(_) => self.inbound.record_rejected(accepted, error),
            Role::Outbound(listener) => self.outbound.record_rejected(accepted, listener, error),
        }
        accepted.socket.reset_on_close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn future_size<A, B, C, D, E, F: Future>(_serve: fn(A, B, C, D, E) -> F) -> usize {
        size_of::<F>()
    }

    /// Every open connection keeps its future. Box whatever only a rare path needs. Tokio adds 104
    /// bytes, and rounds a task up to a multiple of 128.
    #[test]
    fn a_connection_has_a_small_future() {
        let inbound = future_size(inbound::serve);
        let outbound = future_size(outbound::serve);
        assert!(
            inbound <= 1176 && outbound <= 536,
            "{inbound} and {outbound} bytes"
        );
    }
}
