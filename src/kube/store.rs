//! A watched copy of objects that are no part of the catalog.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use serde_json::Value;
use tokio::sync::watch;
use tracing::warn;

use super::{
    Api, ApiError, Collection,
    raw_object::RawObject,
    reflector::{Retry, Writer, reflect},
};
use crate::{core::catalog::Name, io::log::LogOnce};

/// How often a resource that this cluster does not have is asked for again.
const MISSING_POLL: Duration = Duration::from_secs(10 * 60);

/// What has been kept of each object. `None` until the first list is whole.
pub type Objects<T> = Option<HashMap<Name, T>>;

/// The objects of one collection, each cut down to a `T`. Any thread may read them.
pub struct Store<T> {
    objects: watch::Sender<Objects<T>>,
    /// Whether the watch is open, after a whole list.
    is_current: AtomicBool,
}

/// Writes what the reflector brings into a store.
struct StoreWriter<'a, T, F> {
    store: &'a Store<T>,
    read: F,
    failures: LogOnce,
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
        if !self.is_current.load(Relaxed) {
            return None;
        }
        self.read(read)
    }

    /// Returns a receiver that has the objects, and is woken by each change.
    pub fn subscribe(&self) -> watch::Receiver<Objects<T>> {
        self.objects.subscribe()
    }

    /// Keeps this store in step with `collection`. An object that `read` declines is left out, and
    /// a failure leaves the last state in force.
    pub async fn follow(
        &self,
        api: &Api,
        collection: Collection,
        read: impl Fn(&Value) -> Option<T>,
    ) -> ! {
        let writer = StoreWriter {
            store: self,
            read,
            failures: LogOnce::default(),
        };
        match reflect(api, collection, writer).await {}
    }
}

impl<T, F: Fn(&Value) -> Option<T>> Writer for StoreWriter<'_, T, F> {
    type Kept = T;
    type Fatal = Infallible;

    fn read(&self, raw: &RawObject) -> Option<T> {
        (self.read)(&raw.to_value())
    }

    fn list_began(&mut self) {
        self.store.is_current.store(false, Relaxed);
    }

    fn replace_all(&mut self, objects: HashMap<Name, T>) {
        self.store.objects.send_replace(Some(objects));
    }

    fn replace(&mut self, name: Name, kept: Option<T>) {
        self.store.objects.send_modify(|objects| {
            let Some(objects) = objects else {
                return;
            };
            match kept {
                Some(kept) => objects.insert(name, kept),
                None => objects.remove(&name),
            };
        });
    }

    fn watch_is_alive(&mut self) {
        self.store.is_current.store(true, Relaxed);
    }

    async fn failed(&mut self, error: ApiError) -> Result<Retry, Infallible> {
        if error.collection.resource.is_optional() && error.status() == Some(404) {
            return Ok(Retry::After(MISSING_POLL));
        }
        self.store.is_current.store(false, Relaxed);
        self.failures
            .log(error.to_string(), |message| warn!("{message}"));
        Ok(Retry::WithBackoff)
    }
}
