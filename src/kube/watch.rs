//! kube's watcher for one collection, with the rules for when to list again.
//!
//! The list is not streamed through the watch, which older etcd releases cannot serve.

use std::time::Duration;

use ::kube::runtime::watcher;
use futures_util::{StreamExt, stream::BoxStream};
use tokio::sync::mpsc;

use super::{
    Api, ApiError, Cause, Collection,
    raw_object::RawObject,
    transport::{HttpProgress, PAGE_SIZE, Throttling, Transport},
};

/// The API server is asked to end each watch after this long, so even a quiet one shows life. kube
/// gives up 5 s later without a word, and the transport's own deadline must come before that.
const WATCH_SECONDS: u32 = 16;
/// A watch from a version that the server has not reached, as after a restore of etcd, gets no
/// error. It gets no bookmark either, so this many in a row with none lead to a new list.
const MAX_EMPTY_WATCHES: u32 = 20;

/// What happens to a collection.
pub type ObjectEvent = watcher::Event<RawObject>;

pub enum WatchEvent {
    Object(ObjectEvent),
    /// A watch is open, and the state is current.
    Alive,
}

/// An endless stream of events. To pause after an error is left to the caller.
pub struct Watch {
    collection: Collection,
    transport: Transport,
    watcher: WatcherRun,
}

/// One run of kube's watcher, which begins with a list.
struct WatcherRun {
    events: BoxStream<'static, watcher::Result<ObjectEvent>>,
    progress: mpsc::UnboundedReceiver<HttpProgress>,
    /// How many watches have been opened since one last sent a line.
    empty_watches: u32,
}

impl Watch {
    pub fn new(api: &Api, collection: Collection) -> Self {
        let transport = Transport::new(api, Throttling::Wait);
        let watcher = WatcherRun::start(&transport, &collection);
        Self {
            collection,
            transport,
            watcher,
        }
    }

    pub async fn next(&mut self) -> Result<WatchEvent, ApiError> {
        if self.watcher.empty_watches > MAX_EMPTY_WATCHES {
            self.list_again();
        }
        tokio::select! {
            biased;
            Some(progress) = self.watcher.progress.recv() => self.progressed(progress),
            Some(event) = self.watcher.events.next() => {
                event.map(WatchEvent::Object).map_err(|error| self.failed(error))
            }
        }
    }

    /// Forgets the resource version that has been reached, so that a new list comes next.
    pub fn list_again(&mut self) {
        self.watcher = WatcherRun::start(&self.transport, &self.collection);
    }

    fn progressed(&mut self, progress: HttpProgress) -> Result<WatchEvent, ApiError> {
        match progress {
            HttpProgress::WatchOpened => self.watcher.empty_watches += 1,
            HttpProgress::Heard => self.watcher.empty_watches = 0,
            HttpProgress::Retrying(cause) => return Err(self.collection.error("list", cause)),
        }
        Ok(WatchEvent::Alive)
    }

    fn failed(&mut self, error: watcher::Error) -> ApiError {
        let mut has_lost_event = false;
        let cause = match error {
            watcher::Error::InitialListFailed(error) => {
                return self.collection.error("list", error);
            }
            watcher::Error::WatchStartFailed(error) => error.into(),
            watcher::Error::WatchFailed(error) => {
                has_lost_event = matches!(error, ::kube::Error::SerdeError(_));
                error.into()
            }
            watcher::Error::WatchError(status) => {
                if let Some(details) = &status.details {
                    self.transport
                        .defer(Duration::from_secs(details.retry_after_seconds.into()));
                }
                Cause::from(&*status)
            }
            error @ watcher::Error::NoResourceVersion => Cause::other(error),
        };
        // Only an error from the server can mean that the version is too old, or from another
        // history. A failure to reach it is no reason to read everything again.
        let is_version_in_doubt = matches!(
            cause,
            Cause::Status {
                code: 410 | 500 | 504,
                ..
            } | Cause::Silent(_)
        );
        if has_lost_event || is_version_in_doubt {
            self.list_again();
        }
        self.collection.error("watch", cause)
    }
}

impl WatcherRun {
    fn start(transport: &Transport, collection: &Collection) -> Self {
        let (sender, progress) = mpsc::unbounded_channel();
        let client = transport.client(move |progress| _ = sender.send(progress));
        let mut config = watcher::Config::default()
            .timeout(WATCH_SECONDS)
            .page_size(PAGE_SIZE);
        config.field_selector.clone_from(&collection.fields);
        let events = watcher(collection.api(client), config).boxed();
        Self {
            events,
            progress,
            empty_watches: 0,
        }
    }
}
