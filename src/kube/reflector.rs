//! Keeps a local copy of one collection in step with the API server.
//!
//! [`reflect`] is the only loop over a watch. Its [`Writer`] says where the objects are kept, and
//! how a failure is handled: one feeds the catalog, and another a `Store`.

use std::{
    collections::HashMap,
    mem,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    Api, ApiError, Collection,
    raw_object::RawObject,
    watch::{ObjectEvent, Watch, WatchEvent},
};
use crate::{core::catalog::Name, io::backoff::Backoff};

/// The owner of the local copy of one collection.
pub trait Writer {
    /// What is kept of each object.
    type Kept;
    /// The error with which the writer gives up.
    type Fatal;

    /// Cuts an object down to what is kept. `None` leaves the object out.
    fn read(&self, raw: &RawObject) -> Option<Self::Kept>;

    /// The reflector is about to wait for the next event or failure.
    fn waiting(&mut self) {}

    /// A list has begun, so the copy may be out of date until the next watch is open.
    fn list_began(&mut self) {}

    /// A list has brought one more object.
    fn list_progressed(&mut self) {}

    /// A list is whole, and takes the place of all that was kept.
    fn replace_all(&mut self, objects: HashMap<Name, Self::Kept>);

    /// An object has been added or changed. If `kept` is `None`, it is gone.
    fn replace(&mut self, name: Name, kept: Option<Self::Kept>);

    /// A watch is open and has shown life, so the copy is current.
    fn watch_is_alive(&mut self);

    /// A list or a watch has failed. The copy stays as it is, unless the writer changes it.
    async fn failed(&mut self, error: ApiError) -> Result<Retry, Self::Fatal>;
}

/// When and how to go on after a failure.
pub enum Retry {
    Now,
    WithBackoff,
    After(Duration),
    /// Begin with a new list after this pause, since the writer may have dropped its objects.
    ListAgainAfter(Duration),
}

/// Lists and watches `collection` into `writer`, until that gives up.
pub async fn reflect<W: Writer>(api: &Api, collection: Collection, mut writer: W) -> W::Fatal {
    let mut watch = Watch::new(api, collection);
    let mut listed = HashMap::new();
    let mut backoff = Backoff::default();
    let mut watching_since = None;
    loop {
        writer.waiting();
        match watch.next().await {
            Ok(WatchEvent::Object(event)) => write(event, &mut listed, &mut writer),
            Ok(WatchEvent::Alive) => {
                watching_since.get_or_insert_with(Instant::now);
                writer.watch_is_alive();
            }
            Err(error) => {
                if let Some(since) = watching_since {
                    backoff.reset_if_healthy(since);
                }
                watching_since = None;
                match writer.failed(error).await {
                    Ok(Retry::Now) => {}
                    Ok(Retry::WithBackoff) => backoff.pause().await,
                    Ok(Retry::After(pause)) => sleep(pause).await,
                    Ok(Retry::ListAgainAfter(pause)) => {
                        watch.list_again();
                        sleep(pause).await;
                    }
                    Err(fatal) => return fatal,
                }
            }
        }
    }
}

/// Passes an event on. A list is collected in `listed`, and changes nothing until it is whole.
fn write<W: Writer>(event: ObjectEvent, listed: &mut HashMap<Name, W::Kept>, writer: &mut W) {
    match event {
        ObjectEvent::Init => {
            listed.clear();
            writer.list_began();
        }
        ObjectEvent::InitApply(raw) => {
            if let Some(kept) = writer.read(&raw) {
                listed.insert(raw.name(), kept);
            }
            writer.list_progressed();
        }
        ObjectEvent::InitDone => writer.replace_all(mem::take(listed)),
        ObjectEvent::Apply(raw) => {
            let kept = writer.read(&raw);
            writer.replace(raw.name(), kept);
        }
        ObjectEvent::Delete(raw) => writer.replace(raw.name(), None),
    }
}
