//! A watched copy of objects that are no part of the catalog.

use std::{
    collections::HashMap,
    mem,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use super::{
    Api, Collection,
    watch::{ObjectEvent, Watch, WatchEvent},
};
use crate::{core::catalog::Name, io::backoff::Backoff};

/// How often a resource that this cluster does not have is asked for again.
const MISSING_POLL: Duration = Duration::from_secs(10 * 60);

/// What a reader has kept of each object. `None` until the first list is whole.
pub type Objects<T> = Option<HashMap<Name, T>>;

pub struct Store<T> {
    objects: watch::Sender<Objects<T>>,
    /// Whether the watch is open, after a whole list.
    is_current: AtomicBool,
}

impl<T> Store<T> {
    pub fn new() -> Self {
        Self {
            objects: watch::Sender::new(None),
            is_current: AtomicBool::new(false),
        }
    }

    /// Reads the objects as they last were.
    pub fn read<R>(&self, read: impl FnOnce(&HashMap<Name, T>) -> R) -> Option<R> {
        self.objects.borrow().as_ref().map(read)
    }

    /// Reads the objects, unless a change may have been missed.
    pub fn read_current<R>(&self, read: impl FnOnce(&HashMap<Name, T>) -> R) -> Option<R> {
        self.is_current
            .load(Relaxed)
            .then(|| self.read(read))
            .flatten()
    }

    /// Gives the objects, and tells of each change.
    pub fn subscribe(&self) -> watch::Receiver<Objects<T>> {
        self.objects.subscribe()
    }

    /// Keeps this in step with `collection`. An object that `read` declines is left out, and a
    /// failure leaves the last state in force.
    pub async fn follow(
        &self,
        api: &Api,
        collection: Collection,
        read: impl Fn(&Value) -> Option<T>,
    ) -> ! {
        let is_optional = collection.resource.is_optional();
        let mut last_error = None;
        let mut watch = Watch::new(api, collection);
        let mut listed = HashMap::new();
        let mut backoff = Backoff::default();
        let mut last_attempt = Instant::now();
        loop {
            match watch.next().await {
                Ok(WatchEvent::Alive) => self.is_current.store(true, Relaxed),
                Ok(WatchEvent::Object(event)) => self.apply(event, &mut listed, &read),
                Err(error) if is_optional && error.status() == Some(404) => {
                    sleep(MISSING_POLL).await
                }
                Err(error) => {
                    self.is_current.store(false, Relaxed);
                    let error = error.to_string();
                    if last_error.as_ref() != Some(&error) {
                        warn!("{error}");
                        last_error = Some(error);
                    }
                    backoff.reset_if_sound(last_attempt);
                    backoff.pause().await;
                    last_attempt = Instant::now();
                }
            }
        }
    }

    fn apply(
        &self,
        event: ObjectEvent,
        listed: &mut HashMap<Name, T>,
        read: impl Fn(&Value) -> Option<T>,
    ) {
        match event {
            ObjectEvent::Init => {
                self.is_current.store(false, Relaxed);
                listed.clear();
            }
            ObjectEvent::InitApply(raw) => {
                listed.extend(read(&raw.to_value()).map(|kept| (raw.name(), kept)));
            }
            ObjectEvent::InitDone => _ = self.objects.send_replace(Some(mem::take(listed))),
            ObjectEvent::Apply(raw) => self.replace(raw.name(), read(&raw.to_value())),
            ObjectEvent::Delete(raw) => self.replace(raw.name(), None),
        }
    }

    fn replace(&self, name: Name, kept: Option<T>) {
        self.objects.send_modify(|objects| match (objects, kept) {
            (Some(objects), Some(kept)) => _ = objects.insert(name, kept),
            (Some(objects), None) => _ = objects.remove(&name),
            (None, _) => {}
        });
    }
}
