//! Who follows which address.
//!
//! Nothing here waits for a sidecar. Each has a mailbox with at most one answer for each of its
//! addresses, so one that is slow gets only the latest, and holds up no other.

use std::{
    collections::{HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::{Arc, Mutex},
};

use tokio::sync::Notify;
use tokio_tungstenite::tungstenite::Message;

use super::answer::{Encoder, PodWatch, Question};
use crate::{
    core::{
        api::{AnswerFormat, ServerMessage},
        catalog::{Catalog, Change},
        model::lock,
    },
    io::{discovery::Discovery, websocket},
};

/// Sends each new answer to the sidecars that follow its address.
pub struct Fanout {
    topics: Mutex<HashMap<Question, Topic>>,
    encoder: Encoder,
}

#[derive(Default)]
struct Topic {
    /// Encoded once for all the followers of an audience.
    answers: HashMap<Audience, Message>,
    /// By [`Mailbox::id`].
    followers: HashMap<usize, Follower>,
}

/// The namespace of those followers who have consumer routes for an address. The rest share `None`.
type Audience = Option<Arc<str>>;

struct Follower {
    mailbox: Arc<Mailbox>,
    namespace: Arc<str>,
    audience: Audience,
}

/// What one sidecar has yet to be sent.
#[derive(Default)]
pub struct Mailbox {
    answers: Mutex<HashMap<IpAddr, Message>>,
    /// All else, in order. It goes out before the answers.
    notices: Mutex<Vec<Message>>,
    has_mail: Notify,
}

/// One sidecar's subscriptions, which end when this is dropped.
pub struct Subscriber<'a> {
    fanout: &'a Fanout,
    mailbox: Arc<Mailbox>,
    namespace: Arc<str>,
    format: AnswerFormat,
    addresses: HashSet<IpAddr>,
}

impl Fanout {
    pub fn new(pods: PodWatch) -> Self {
        Self {
            topics: Mutex::default(),
            encoder: Encoder::new(pods),
        }
    }

    /// Makes a subscriber that counts as a released sidecar until it says otherwise.
    pub fn subscriber(&self, mailbox: Arc<Mailbox>, namespace: Arc<str>) -> Subscriber<'_> {
        let format = AnswerFormat::Manifests;
        Subscriber {
            fanout: self,
            mailbox,
            namespace,
            format,
            addresses: HashSet::new(),
        }
    }

    /// Posts the answers that `change`, which is already in the catalog, has changed.
    pub fn publish(&self, discovery: &Discovery, change: &Change) {
        let Some(catalog) = discovery.catalog() else {
            return;
        };
        for address in catalog.touched_by(change) {
            for format in AnswerFormat::ALL {
                self.refresh(&catalog, Question { address, format });
            }
        }
    }

    fn refresh(&self, catalog: &Catalog, question: Question) {
        let mut topics = lock(&self.topics);
        let Some(topic) = topics.get_mut(&question) else {
            return;
        };
        let earlier = mem::take(&mut topic.answers);
        let mut is_news = HashMap::new();
        for follower in topic.followers.values_mut() {
            let audience = audience(catalog, question, &follower.namespace);
            let has_moved = mem::replace(&mut follower.audience, audience.clone()) != audience;
            let answer = self.answer(&mut topic.answers, catalog, question, &audience);
            let differs = |audience: &Audience| earlier.get(audience) != Some(answer);
            if *is_news.entry(audience).or_insert_with_key(differs) || has_moved {
                follower.mailbox.post(question.address, answer);
            }
        }
    }

    /// Encodes the answer for an audience, unless `answers` has it.
    fn answer<'a>(
        &self,
        answers: &'a mut HashMap<Audience, Message>,
        catalog: &Catalog,
        question: Question,
        audience: &Audience,
    ) -> &'a Message {
        answers.entry(audience.clone()).or_insert_with(|| {
            Message::text(
                self.encoder
                    .encode(&catalog.seen_from(audience.clone()), question),
            )
        })
    }
}

fn audience(catalog: &Catalog, question: Question, namespace: &Arc<str>) -> Audience {
    let service = catalog.service_at(question.address)?;
    catalog
        .has_consumer_routes(service, namespace)
        .then(|| namespace.clone())
}

impl Subscriber<'_> {
    pub fn count(&self) -> usize {
        self.addresses.len()
    }

    /// Sets the form of the answers. It is too late for that once an address is followed.
    pub fn set_format(&mut self, format: AnswerFormat) {
        if self.addresses.is_empty() {
            self.format = format;
        }
    }

    pub fn subscribe(&mut self, discovery: &Discovery, address: IpAddr) {
        // The catalog is read under the lock, so that a change is in it or yet to be published.
        let mut topics = lock(&self.fanout.topics);
        let Some(catalog) = discovery.catalog() else {
            return;
        };
        let question = Question {
            address,
            format: self.format,
        };
        let topic = topics.entry(question).or_default();
        let audience = audience(&catalog, question, &self.namespace);
        self.mailbox.post(
            address,
            self.fanout
                .answer(&mut topic.answers, &catalog, question, &audience),
        );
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
        let question = Question {
            address,
            format: self.format,
        };
        let mut topics = lock(&self.fanout.topics);
        let Some(topic) = topics.get_mut(&question) else {
            return;
        };
        topic.followers.remove(&self.mailbox.id());
        if topic.followers.is_empty() {
            topics.remove(&question);
        }
        lock(&self.mailbox.answers).remove(&address);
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
        let answers = mem::take(&mut *lock(&self.answers));
        let notices = mem::take(&mut *lock(&self.notices));
        notices.into_iter().chain(answers.into_values()).collect()
    }

    pub fn post_notice(&self, message: &ServerMessage) {
        lock(&self.notices).push(websocket::encode(message));
        self.has_mail.notify_one();
    }

    fn post(&self, address: IpAddr, answer: &Message) {
        lock(&self.answers).insert(address, answer.clone());
        self.has_mail.notify_one();
    }

    /// Its place in memory, which tells it from every other.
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
