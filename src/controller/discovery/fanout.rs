//! Who follows which address.
//!
//! Nothing here waits for a sidecar. Each has a mailbox with at most one view for each of its
//! addresses, so one that is slow gets only the latest, and holds up no other.

use std::{
    collections::{HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::{Arc, Mutex},
};

use tokio::sync::Notify;
use tokio_tungstenite::tungstenite::Message;

use super::encoder::{Encoder, PodWatch};
use crate::{
    core::{
        api::ServerMessage,
        catalog::{Catalog, Change},
        model::lock,
    },
    io::{discovery::Discovery, websocket},
};

/// Sends each new view to the sidecars that follow its address.
pub struct Fanout {
    topics: Mutex<HashMap<IpAddr, Topic>>,
    encoder: Encoder,
}

/// The followers of one address.
#[derive(Default)]
struct Topic {
    /// The view is encoded once for all the followers of an audience.
    views: HashMap<Audience, Message>,
    /// The key is [`Mailbox::id`].
    followers: HashMap<usize, Follower>,
}

/// Followers that get the same view of an address. A namespace that has consumer routes for the
/// address is an audience of its own, and all others share `None`.
type Audience = Option<Arc<str>>;

struct Follower {
    mailbox: Arc<Mailbox>,
    namespace: Arc<str>,
    audience: Audience,
}

/// What one sidecar has yet to be sent.
#[derive(Default)]
pub struct Mailbox {
    views: Mutex<HashMap<IpAddr, Message>>,
    /// All other messages, in order. They go out before the views.
    notices: Mutex<Vec<Message>>,
    has_mail: Notify,
}

/// One sidecar's subscriptions, which end when this is dropped.
pub struct Subscriber<'a> {
    fanout: &'a Fanout,
    mailbox: Arc<Mailbox>,
    namespace: Arc<str>,
    addresses: HashSet<IpAddr>,
}

impl Fanout {
    pub fn new(pods: PodWatch) -> Self {
        Self {
            topics: Mutex::default(),
            encoder: Encoder::new(pods),
        }
    }

    /// Makes the subscriber for a sidecar in `namespace`.
    pub fn subscriber(&self, mailbox: Arc<Mailbox>, namespace: Arc<str>) -> Subscriber<'_> {
        Subscriber {
            fanout: self,
            mailbox,
            namespace,
            addresses: HashSet::new(),
        }
    }

    /// Posts the views that `change`, which is already in the catalog, has changed.
    pub fn publish(&self, discovery: &Discovery, change: &Change) {
        let Some(catalog) = discovery.catalog() else {
            return;
        };
        for address in catalog.touched_by(change) {
            self.refresh(&catalog, address);
        }
    }

    /// Encodes the views of `address` afresh, and posts each to the followers that have another.
    fn refresh(&self, catalog: &Catalog, address: IpAddr) {
        let mut topics = lock(&self.topics);
        let Some(topic) = topics.get_mut(&address) else {
            return;
        };
        let earlier = mem::take(&mut topic.views);
        // A view can have megabytes, so each is compared once and not for every follower.
        let mut differs = HashMap::new();
        for follower in topic.followers.values_mut() {
            let audience = audience(catalog, address, &follower.namespace);
            let view = self.view(&mut topic.views, catalog, address, &audience);
            let has_changed = *differs
                .entry(audience.clone())
                .or_insert_with(|| earlier.get(&audience) != Some(view));
            if has_changed || follower.audience != audience {
                follower.mailbox.post(address, view);
            }
            follower.audience = audience;
        }
    }

    /// Encodes the view for an audience, unless `views` has it already.
    fn view<'a>(
        &self,
        views: &'a mut HashMap<Audience, Message>,
        catalog: &Catalog,
        address: IpAddr,
        audience: &Audience,
    ) -> &'a Message {
        views.entry(audience.clone()).or_insert_with(|| {
            let catalog = catalog.seen_from(audience.clone());
            Message::text(self.encoder.encode(&catalog, address))
        })
    }
}

fn audience(catalog: &Catalog, address: IpAddr, namespace: &Arc<str>) -> Audience {
    let service = catalog.service_at(address)?;
    if !catalog.has_consumer_routes(service, namespace) {
        return None;
    }
    Some(namespace.clone())
}

impl Subscriber<'_> {
    pub fn count(&self) -> usize {
        self.addresses.len()
    }

    pub fn subscribe(&mut self, discovery: &Discovery, address: IpAddr) {
        // The catalog is read under the lock, so that a change is in it or yet to be published.
        let mut topics = lock(&self.fanout.topics);
        let Some(catalog) = discovery.catalog() else {
            return;
        };
        let topic = topics.entry(address).or_default();
        let audience = audience(&catalog, address, &self.namespace);
        let view = self
            .fanout
            .view(&mut topic.views, &catalog, address, &audience);
        self.mailbox.post(address, view);
        let follower = Follower {
            mailbox: self.mailbox.clone(),
            namespace: self.namespace.clone(),
            audience,
        };
        topic.followers.insert(self.mailbox.id(), follower);
        self.addresses.insert(address);
    }

    pub fn unsubscribe(&mut self, address: IpAddr) {
        self.addresses.remove(&address);
        let mut topics = lock(&self.fanout.topics);
        let Some(topic) = topics.get_mut(&address) else {
            return;
        };
        topic.followers.remove(&self.mailbox.id());
        if topic.followers.is_empty() {
            topics.remove(&address);
        }
        lock(&self.mailbox.views).remove(&address);
    }
}

impl Drop for Subscriber<'_> {
    fn drop(&mut self) {
        for address in mem::take(&mut self.addresses) {
            self.unsubscribe(address);
        }
    }
}

impl Mailbox {
    /// Waits for mail, and takes all of it.
    pub async fn take(&self) -> Vec<Message> {
        self.has_mail.notified().await;
        let views = mem::take(&mut *lock(&self.views));
        let notices = mem::take(&mut *lock(&self.notices));
        notices.into_iter().chain(views.into_values()).collect()
    }

    pub fn post_notice(&self, message: &ServerMessage) {
        lock(&self.notices).push(websocket::encode(message));
        self.has_mail.notify_one();
    }

    fn post(&self, address: IpAddr, view: &Message) {
        lock(&self.views).insert(address, view.clone());
        self.has_mail.notify_one();
    }

    /// The mailbox's place in memory, which no other mailbox has.
    fn id(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::core::{
        catalog::{Object, manifest},
        model::Limits,
    };

    /// Replaces the one slice, whose pods are 10.0.0.1 and `other`.
    fn update(
        discovery: &Discovery,
        fanout: &Fanout,
        last: &mut Vec<Object>,
        value: &str,
        other: u8,
    ) {
        let slice = format!(
            "{{kind: EndpointSlice, metadata: {{name: a}}, ports: [{{port: 80, appProtocol: {value}}}], \
             endpoints: [{{addresses: [10.0.0.1]}}, {{addresses: [10.0.0.{other}]}}]}}"
        );
        let added = manifest::parse(slice.as_bytes(), &Limits::default())
            .unwrap()
            .objects;
        let change = Change {
            removed: mem::replace(last, added.clone()),
            added,
        };
        discovery.apply(&change);
        fanout.publish(discovery, &change);
    }

    #[test]
    fn a_slow_subscriber_gets_only_the_latest_and_nobody_gets_old_news() {
        let discovery = Discovery::default();
        let fanout = Fanout::new(PodWatch::Off);
        let mut last = Vec::new();
        discovery.open();
        let quick = Arc::new(Mailbox::default());
        let slow = Arc::new(Mailbox::default());
        let subscribers = [&quick, &slow].map(|mailbox| {
            let mut subscriber = fanout.subscriber(mailbox.clone(), "default".into());
            subscriber.subscribe(&discovery, [10, 0, 0, 1].into());
            subscriber
        });
        let mail = |mailbox: &Mailbox| mailbox.take().now_or_never().unwrap_or_default();
        for value in ["http", "tcp", "kafka"] {
            update(&discovery, &fanout, &mut last, value, 2);
            assert!(matches!(&mail(&quick)[..], [only] if only.to_string().contains(value)));
        }
        assert!(matches!(&mail(&slow)[..], [only] if only.to_string().contains("kafka")));
        update(&discovery, &fanout, &mut last, "kafka", 3);
        assert_eq!(mail(&quick), []);
        drop(subscribers);
        assert!(lock(&fanout.topics).is_empty());
    }
}
