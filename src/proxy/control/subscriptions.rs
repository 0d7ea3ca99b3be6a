//! What a sidecar knows: one small catalog for each address that it has used.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};

use crate::{
    core::{
        api::{ClientMessage, MAX_SUBSCRIPTIONS, Network, View},
        catalog::{Catalog, Locality},
        model::lock,
    },
    io::discovery::Outage,
};

/// The longest that an address's first connections wait for its answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// After this long unused, an address that is no Service's is no longer followed. A Service's
/// stays, so that an outage does not cut a pod off from what it calls seldom.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// An address's catalog, if the controller has sent one.
type KnownCatalog = Option<Arc<Catalog>>;

/// The addresses that a sidecar follows. Workers read it, and the controller's client writes it.
pub struct Subscriptions {
    /// The pod's own addresses, which are always followed.
    own_ips: Vec<IpAddr>,
    state: Mutex<Shared>,
    has_outgoing: Notify,
    pub outage: Arc<Outage>,
}

/// The result of a look-up.
pub enum Lookup {
    Ready(KnownCatalog),
    /// The answer may yet come in time.
    Pending(BoxFuture<'static, KnownCatalog>),
}

/// What has become of a view that the controller has sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewOutcome {
    /// The view is the first for its address.
    First,
    /// The view has replaced an earlier one.
    Update,
    /// The view's address is no longer followed.
    Unwanted,
}

struct Shared {
    subscriptions: HashMap<IpAddr, Subscription>,
    /// The messages that have yet to be sent on this link.
    outgoing: Vec<ClientMessage>,
    /// The addresses whose views are still from before this link.
    unrenewed: HashSet<IpAddr>,
    /// Since when there has been no link.
    down_since: Option<Instant>,
    /// Whether a link has failed, or could not be opened, since the start.
    has_failed: bool,
    locality: Locality,
    /// The pod's own namespace, whose consumer routes count.
    namespace: Option<Arc<str>>,
    network: Arc<Network>,
}

struct Subscription {
    catalog: watch::Sender<KnownCatalog>,
    /// The view that `catalog` was made from, kept so that it can be saved.
    view: Option<View>,
    asked: Instant,
    used: Instant,
}

impl Subscriptions {
    pub fn new(own_ips: Vec<IpAddr>) -> Self {
        let now = Instant::now();
        let state = Shared {
            subscriptions: own_ips
                .iter()
                .map(|ip| (*ip, Subscription::new(now)))
                .collect(),
            outgoing: Vec::new(),
            unrenewed: HashSet::new(),
            down_since: Some(now),
            has_failed: false,
            locality: Locality::default(),
            namespace: None,
            network: Arc::default(),
        };
        Self {
            own_ips,
            state: Mutex::new(state),
            has_outgoing: Notify::new(),
            outage: Arc::default(),
        }
    }

    /// Gives the catalog for `ip`, and subscribes to the address if it is new.
    pub fn look_up(&self, ip: IpAddr) -> Lookup {
        let now = Instant::now();
        let mut state = lock(&self.state);
        if !state.subscriptions.contains_key(&ip) {
            if state.subscriptions.len() >= MAX_SUBSCRIPTIONS {
                let Some(oldest) = self.least_needed(&state) else {
                    return Lookup::Ready(None);
                };
                state.subscriptions.remove(&oldest);
                self.enqueue(&mut state, ClientMessage::Unsubscribe { address: oldest });
            }
            self.enqueue(&mut state, ClientMessage::Subscribe { address: ip });
        }
        let down_since = state.down_since;
        let subscription = state
            .subscriptions
            .entry(ip)
            .or_insert_with(|| Subscription::new(now));
        subscription.used = now;
        let catalog = subscription.catalog();
        // With the link down for a while, nothing is on its way.
        let waiting_since = down_since.unwrap_or(now).min(subscription.asked);
        let deadline = waiting_since + ANSWER_TIMEOUT;
        if catalog.is_some() || deadline <= now {
            return Lookup::Ready(catalog);
        }
        let mut updates = subscription.catalog.subscribe();
        Lookup::Pending(Box::pin(async move {
            match timeout_at(deadline, updates.wait_for(Option::is_some)).await {
                Ok(Ok(catalog)) => catalog.clone(),
                _ => None,
            }
        }))
    }

    /// The catalog for `ip`, without asking for one.
    pub fn cached(&self, ip: IpAddr) -> KnownCatalog {
        lock(&self.state).subscriptions.get(&ip)?.catalog()
    }

    /// Whether the pod may start: its own addresses are known, or the controller is not there. A
    /// dead controller must not hold up a pod whose traffic would work without it.
    pub fn is_settled(&self) -> bool {
        let state = lock(&self.state);
        let is_known = |ip| matches!(state.subscriptions.get(ip), Some(own) if own.is_answered());
        state.has_failed || (state.down_since.is_none() && self.own_ips.iter().all(is_known))
    }

    /// Each address that has a catalog, in order.
    pub fn catalogs(&self) -> Vec<(IpAddr, Arc<Catalog>)> {
        let state = lock(&self.state);
        let mut catalogs: Vec<_> = state
            .subscriptions
            .iter()
            .filter_map(|(ip, subscription)| Some((*ip, subscription.catalog()?)))
            .collect();
        catalogs.sort_by_key(|(ip, _)| *ip);
        catalogs
    }

    /// Where the controller has said that this pod runs.
    pub fn locality(&self) -> Locality {
        lock(&self.state).locality.clone()
    }

    pub fn knows_node(&self) -> bool {
        lock(&self.state).locality.node.is_some()
    }

    pub fn network(&self) -> Arc<Network> {
        lock(&self.state).network.clone()
    }

    pub(super) fn set_network(&self, network: Network) {
        lock(&self.state).network = network.into();
    }

    /// Every view: first those of the pod's own addresses, and then the most recently used.
    pub(super) fn views(&self) -> Vec<View> {
        let state = lock(&self.state);
        let mut all: Vec<_> = state.subscriptions.iter().collect();
        all.sort_by_key(|(ip, subscription)| Reverse((self.is_own(**ip), subscription.used)));
        all.into_iter()
            .filter_map(|(_, subscription)| subscription.view.clone())
            .collect()
    }

    /// Follows an address again after a restart, with the view that it last had.
    pub(super) fn restore(&self, view: View) {
        let _ = self.look_up(view.address);
        self.store(view);
    }

    pub(super) fn set_home(&self, namespace: &str, locality: Locality) {
        let mut state = lock(&self.state);
        state.namespace = Some(namespace.into());
        state.locality = locality;
    }

    pub(super) fn is_own(&self, ip: IpAddr) -> bool {
        self.own_ips.contains(&ip)
    }

    /// Asks for everything again, after the `opening` messages. Each old view stands until its
    /// new one comes.
    pub(super) fn link_up(&self, opening: impl IntoIterator<Item = ClientMessage>) {
        let mut state = lock(&self.state);
        state.down_since = None;
        state.unrenewed = state.subscriptions.keys().copied().collect();
        let subscribe = |&address| ClientMessage::Subscribe { address };
        state.outgoing = opening
            .into_iter()
            .chain(state.subscriptions.keys().map(subscribe))
            .collect();
        self.has_outgoing.notify_one();
    }

    /// Whether every address has been answered on this link.
    pub(super) fn has_caught_up(&self) -> bool {
        let state = lock(&self.state);
        !state
            .unrenewed
            .iter()
            .any(|ip| state.subscriptions.contains_key(ip))
    }

    pub(super) fn link_down(&self) {
        let mut state = lock(&self.state);
        state.down_since.get_or_insert_with(Instant::now);
        state.has_failed = true;
        state.outgoing = Vec::new();
    }

    pub(super) fn send(&self, message: ClientMessage) {
        self.enqueue(&mut lock(&self.state), message);
    }

    /// Waits for messages to the controller, and takes them.
    pub(super) async fn outgoing(&self) -> Vec<ClientMessage> {
        self.has_outgoing.notified().await;
        mem::take(&mut lock(&self.state).outgoing)
    }

    /// Makes a catalog of a view that the controller has sent, and puts it in force.
    pub(super) fn store(&self, view: View) -> ViewOutcome {
        let mut catalog: Catalog = view.objects.iter().cloned().collect();
        catalog.gaps = view.gaps();
        let mut state = lock(&self.state);
        let catalog = catalog.seen_from(state.namespace.clone());
        state.unrenewed.remove(&view.address);
        let Some(subscription) = state.subscriptions.get_mut(&view.address) else {
            return ViewOutcome::Unwanted;
        };
        subscription.view = Some(view);
        let earlier = subscription.catalog.send_replace(Some(Arc::new(catalog)));
        match earlier {
            None => ViewOutcome::First,
            Some(_) => ViewOutcome::Update,
        }
    }

    /// Answers a heartbeat, drops the idle addresses, and returns how many are left. No heartbeat
    /// comes in an outage, so nothing is lost that could not be asked for again.
    pub(super) fn heartbeat(&self) -> usize {
        let state = &mut *lock(&self.state);
        let idle = state.subscriptions.extract_if(|ip, subscription| {
            subscription.used.elapsed() > IDLE_TIMEOUT
                && !self.is_own(*ip)
                && !subscription.is_service(*ip)
        });
        state
            .outgoing
            .extend(idle.map(|(address, _)| ClientMessage::Unsubscribe { address }));
        self.enqueue(state, ClientMessage::Alive);
        state.subscriptions.len()
    }

    /// The address to drop when there are too many: the one that was used longest ago, and a
    /// Service's last. In an outage, no address that has a catalog is given up.
    fn least_needed(&self, state: &Shared) -> Option<IpAddr> {
        let is_linked = state.down_since.is_none();
        let (oldest, _) = state
            .subscriptions
            .iter()
            .filter(|(ip, subscription)| {
                !self.is_own(**ip) && (is_linked || !subscription.is_answered())
            })
            .min_by_key(|(ip, subscription)| (subscription.is_service(**ip), subscription.used))?;
        Some(*oldest)
    }

    /// Queues a message, unless there is no link: a new link begins by asking for everything.
    fn enqueue(&self, state: &mut Shared, message: ClientMessage) {
        if state.down_since.is_none() {
            state.outgoing.push(message);
            self.has_outgoing.notify_one();
        }
    }
}

impl Subscription {
    fn new(now: Instant) -> Self {
        Self {
            catalog: watch::Sender::new(None),
            view: None,
            asked: now,
            used: now,
        }
    }

    fn catalog(&self) -> KnownCatalog {
        self.catalog.borrow().clone()
    }

    fn is_service(&self, ip: IpAddr) -> bool {
        matches!(&*self.catalog.borrow(), Some(catalog) if catalog.service_at(ip).is_some())
    }

    fn is_answered(&self) -> bool {
        self.catalog.borrow().is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::time::advance;

    use super::*;

    fn ip(number: u32) -> IpAddr {
        Ipv4Addr::from_bits(0x0a00_0000 + number).into()
    }

    fn nothing_at(number: u32) -> View {
        View {
            address: ip(number),
            objects: Vec::new(),
            has_endpoints: true,
            has_pods: true,
            decode_error: None,
        }
    }

    /// Linked, with answers for its own address, 0, and for the `others` after it.
    async fn linked(others: u32) -> Subscriptions {
        let all = Subscriptions::new(vec![ip(0)]);
        all.link_up(None);
        for number in 0..=others {
            let _ = all.look_up(ip(number));
            assert_eq!(all.store(nothing_at(number)), ViewOutcome::First);
            advance(Duration::from_millis(1)).await;
        }
        all.outgoing().await;
        all
    }

    fn pending(lookup: Lookup) -> BoxFuture<'static, KnownCatalog> {
        let Lookup::Pending(answer) = lookup else {
            panic!("it does not wait")
        };
        answer
    }

    fn is_known(all: &Subscriptions, number: u32) -> bool {
        all.catalogs()
            .iter()
            .any(|(address, _)| *address == ip(number))
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_first_second_of_an_address_waits() {
        let all = linked(0).await;
        let start = Instant::now();
        let first = pending(all.look_up(ip(1)));
        assert_eq!(
            all.outgoing().await,
            [ClientMessage::Subscribe { address: ip(1) }]
        );
        assert!(first.await.is_none());
        assert_eq!(start.elapsed(), ANSWER_TIMEOUT);
        assert!(matches!(all.look_up(ip(1)), Lookup::Ready(None)));

        let second = pending(all.look_up(ip(2)));
        all.store(nothing_at(2));
        assert!(second.await.is_some());
        assert_eq!(start.elapsed(), ANSWER_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_keeps_what_is_known_and_delays_nothing() {
        let all = linked(MAX_SUBSCRIPTIONS as u32 - 2).await;
        all.link_down();
        advance(IDLE_TIMEOUT * 2).await;
        for number in 5000..5010 {
            assert!(matches!(all.look_up(ip(number)), Lookup::Ready(None)));
        }
        assert_eq!(all.catalogs().len(), MAX_SUBSCRIPTIONS - 1);
        all.link_up(None);
        assert_eq!(all.outgoing().await.len(), MAX_SUBSCRIPTIONS);
    }

    #[tokio::test(start_paused = true)]
    async fn idle_addresses_are_dropped_but_never_its_own() {
        let all = linked(2).await;
        advance(IDLE_TIMEOUT).await;
        assert!(matches!(all.look_up(ip(2)), Lookup::Ready(Some(_))));
        assert_eq!(all.heartbeat(), 2);
        assert_eq!(
            all.outgoing().await,
            [
                ClientMessage::Unsubscribe { address: ip(1) },
                ClientMessage::Alive
            ]
        );
        assert_eq!(
            [0, 1, 2].map(|number| is_known(&all, number)),
            [true, false, true]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_service_stays_known_however_idle_and_is_the_last_to_make_room() {
        let all = linked(MAX_SUBSCRIPTIONS as u32 - 1).await;
        let service = serde_json::json!({"kind": "Service", "metadata": {"name": "a"}, "spec": {"clusterIP": ip(1)}});
        let objects = crate::core::catalog::manifest::object(&service.into(), "")
            .unwrap()
            .objects;
        all.store(View {
            objects,
            ..nothing_at(1)
        });
        let _ = all.look_up(ip(5000));
        assert_eq!([1, 2].map(|number| is_known(&all, number)), [true, false]);
        advance(IDLE_TIMEOUT * 100).await;
        assert_eq!(all.heartbeat(), 2);
        assert!(is_known(&all, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_limit_the_oldest_address_makes_room() {
        let all = linked(MAX_SUBSCRIPTIONS as u32 - 1).await;
        assert!(matches!(all.look_up(ip(5000)), Lookup::Pending(_)));
        assert_eq!(
            all.outgoing().await,
            [
                ClientMessage::Unsubscribe { address: ip(1) },
                ClientMessage::Subscribe { address: ip(5000) }
            ]
        );
        assert_eq!(
            [0, 1, 2].map(|number| is_known(&all, number)),
            [true, false, true]
        );
    }
}
