//! Chooses between the two ports on which a pod takes tunnels: the application's, and the mesh port.
//!
//! A network that clears the mark and a NetworkPolicy that drops the packet look alike, and neither
//! says so. So the two ports race, as in Happy Eyeballs, and the one that has worked gets a head
//! start. A lost SYN looks the same again, so the preferred port is dialled twice in its head start.

use std::{
    collections::HashMap, future::pending, net::SocketAddr, pin::pin, sync::Mutex, time::Duration,
};

use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::time::{Instant, sleep, timeout};

use crate::core::model::{TunnelPort, lock};

/// How long the preferred port is dialled alone, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
/// When the preferred port is dialled again. The kernel would send its SYN again only after 1 s.
const REDIAL_AFTER: Duration = Duration::from_millis(200);
/// After a refusal, the other port has this long, which is enough to send its SYN twice.
const SECOND_CHANCE: Duration = Duration::from_secs(2);
/// How long the mesh port stays preferred for a target that has needed it.
const MEMORY: Duration = Duration::from_secs(10 * 60);
const MAX_REMEMBERED: usize = 16_384;

/// The addresses and ports that were last reached through the mesh port.
pub struct Fallbacks {
    until: Mutex<HashMap<SocketAddr, Instant>>,
    count: Counter,
}

impl Fallbacks {
    pub fn new(registry: &mut Registry) -> Self {
        let count = Counter::default();
        let help = "Tunnels that took the mesh port, since the application's did not work";
        registry.register("tunnel_fallbacks", help, count.clone());
        Self {
            until: Mutex::default(),
            count,
        }
    }

    /// Connects to `target` by whichever port answers. The error is that of the preferred one.
    pub async fn race<T, E>(
        &self,
        target: SocketAddr,
        dial: impl AsyncFn(TunnelPort) -> Result<T, E>,
    ) -> Result<(T, TunnelPort), E> {
        let attempt = async |port| {
            let socket = dial(port).await?;
            Ok((socket, port))
        };
        let [preferred, other] = self.order(target);
        let redial = async {
            sleep(REDIAL_AFTER).await;
            match attempt(preferred).await {
                Ok(connected) => connected,
                Err(_) => pending().await,
            }
        };
        let mut first = pin!(async {
            tokio::select! {
                biased;
                outcome = attempt(preferred) => outcome,
                connected = redial => Ok(connected),
            }
        });
        let mut second = pin!(attempt(other));
        let first_outcome = match timeout(HEAD_START, &mut first).await {
            Ok(outcome) => outcome,
            Err(_) => tokio::select! {
                biased;
                outcome = &mut first => outcome,
                outcome = &mut second => match outcome {
                    Ok(connected) => return Ok(connected),
                    Err(_) => return first.await,
                },
            },
        };
        let Err(error) = first_outcome else {
            return first_outcome;
        };
        match timeout(SECOND_CHANCE, second).await {
            Ok(Ok(connected)) => Ok(connected),
            Ok(Err(_)) | Err(_) => Err(error),
        }
    }

    /// Notes the port by which a tunnel to `target` has been opened.
    pub fn record(&self, target: SocketAddr, port: TunnelPort) {
        let now = Instant::now();
        let mut until = lock(&self.until);
        if port == TunnelPort::Application {
            until.remove(&target);
            return;
        }
        self.count.inc();
        if until.len() >= MAX_REMEMBERED {
            until.retain(|_, end| now < *end);
        }
        // The time is not extended, so that the application's port is tried again.
        let is_remembered = matches!(until.get(&target), Some(end) if now < *end);
        if !is_remembered && until.len() < MAX_REMEMBERED {
            until.insert(target, now + MEMORY);
        }
    }

    fn order(&self, target: SocketAddr) -> [TunnelPort; 2] {
        if let Some(end) = lock(&self.until).get(&target)
            && Instant::now() < *end
        {
            [TunnelPort::Mesh, TunnelPort::Application]
        } else {
            [TunnelPort::Application, TunnelPort::Mesh]
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use TunnelPort::{Application, Mesh};
    use tokio::time::advance;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    #[derive(Clone, Copy)]
    enum PortState {
        Open,
        Refused,
        Dropped,
    }
    use PortState::{Dropped, Open, Refused};

    /// Returns the port that was taken, and the time that it took.
    async fn connect(
        fallbacks: &Fallbacks,
        port: u16,
        states: [PortState; 2],
    ) -> (Option<TunnelPort>, Duration) {
        let target = ([10, 0, 0, 1], port).into();
        let dial = async |port| match states[usize::from(port == Mesh)] {
            Open => Ok(()),
            Refused => Err(()),
            Dropped => {
                sleep(TIMEOUT).await;
                Err(())
            }
        };
        let start = Instant::now();
        let taken = fallbacks
            .race(target, dial)
            .await
            .ok()
            .map(|((), port)| port);
        if let Some(port) = taken {
            fallbacks.record(target, port);
        }
        (taken, start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_silent_port_costs_time() {
        for (states, wanted) in [
            ([Open, Open], (Some(Application), Duration::ZERO)),
            ([Open, Dropped], (Some(Application), Duration::ZERO)),
            ([Refused, Open], (Some(Mesh), Duration::ZERO)),
            ([Dropped, Open], (Some(Mesh), HEAD_START)),
            ([Refused, Refused], (None, Duration::ZERO)),
            ([Refused, Dropped], (None, SECOND_CHANCE)),
            ([Dropped, Refused], (None, TIMEOUT)),
        ] {
            let fallbacks = Fallbacks::new(&mut Registry::default());
            assert_eq!(connect(&fallbacks, 80, states).await, wanted);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_lost_syn_leads_to_no_fallback() {
        for round_trip in [Duration::ZERO, Duration::from_millis(300)] {
            let is_first_syn = Cell::new(true);
            let dial = async |_| {
                let is_lost = is_first_syn.replace(false);
                sleep(if is_lost { TIMEOUT } else { round_trip }).await;
                Ok::<(), ()>(())
            };
            let fallbacks = Fallbacks::new(&mut Registry::default());
            let taken = fallbacks.race(([10, 0, 0, 1], 80).into(), dial).await;
            assert_eq!(taken, Ok(((), Application)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_fallback_is_remembered_once_it_has_worked_for_one_port_and_for_a_while() {
        let fallbacks = Fallbacks::new(&mut Registry::default());
        connect(&fallbacks, 80, [Dropped, Dropped]).await;
        assert_eq!(
            connect(&fallbacks, 80, [Open, Open]).await.0,
            Some(Application)
        );

        connect(&fallbacks, 80, [Dropped, Open]).await;
        advance(MEMORY / 2).await;
        assert_eq!(
            connect(&fallbacks, 80, [Dropped, Open]).await,
            (Some(Mesh), Duration::ZERO)
        );
        assert_eq!(
            connect(&fallbacks, 81, [Open, Open]).await.0,
            Some(Application)
        );
        advance(MEMORY / 2).await;
        assert_eq!(
            connect(&fallbacks, 80, [Open, Open]).await.0,
            Some(Application)
        );

        connect(&fallbacks, 80, [Dropped, Open]).await;
        assert_eq!(
            connect(&fallbacks, 80, [Open, Dropped]).await,
            (Some(Application), HEAD_START)
        );
        assert_eq!(
            connect(&fallbacks, 80, [Open, Dropped]).await.1,
            Duration::ZERO
        );
    }
}
