//! The HTTP exchanges under kube's lists and watches.
//!
//! kube's watcher starts a list from its first page after any error, hides bookmarks, reconnects
//! in silence, and reads bodies of any size. This layer asks again for the one page, reports
//! progress, and sets the deadlines and the limits.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use ::kube::{Client, client::Body};
use bytes::Bytes;
use futures_util::stream::{self, Stream};
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::{Request, Response, body::Frame, header::RETRY_AFTER};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Api, Cause, error};
use crate::{core::model::lock, io::http::Lines};

/// Objects in a page. Small pages keep a relist from showing in the process's memory.
pub const PAGE_SIZE: u32 = 200;
/// The deadline for a whole response that is no watch.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// A watch that says nothing for this long is dead.
const WATCH_SILENCE: Duration = Duration::from_secs(20);
/// Keeps a server that ends every watch at once from being flooded.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The pause before a page is asked for again, where the server names none.
const MIN_RETRY_AFTER: Duration = Duration::from_millis(200);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5 * 60);
/// etcd takes objects of 1.5 MiB, and a page of those is past any real one.
const MAX_RESPONSE_SIZE: usize = 128 << 20;
const MAX_EVENT_SIZE: usize = 16 << 20;

type ResponseBody = UnsyncBoxBody<Bytes, Cause>;

/// What the exchanges show, and the watcher's events do not.
pub enum HttpProgress {
    WatchOpened,
    /// A watch has sent a line, which may be only a bookmark.
    Heard,
    /// A page has been put off, and will be asked for again.
    Retrying(Cause),
}

/// What becomes of a page that a busy server has put off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Throttling {
    /// The page is asked for again, as often as it takes.
    Wait,
    /// The call fails, since someone is waiting at a terminal.
    Fail,
}

/// The requests of one caller, who waits as long as the server has asked.
#[derive(Clone)]
pub struct Transport {
    upstream: Client,
    throttling: Throttling,
    schedule: Arc<Mutex<Schedule>>,
}

/// The earliest times for what comes next.
struct Schedule {
    request: Instant,
    watch: Instant,
}

impl Transport {
    pub fn new(api: &Api, throttling: Throttling) -> Self {
        let schedule = Schedule {
            request: Instant::now(),
            watch: Instant::now(),
        };
        Self {
            upstream: api.client.clone(),
            throttling,
            schedule: Arc::new(schedule.into()),
        }
    }

    /// Makes a client for lists and watches, whose requests go through here.
    pub fn client(&self, report: impl Fn(HttpProgress) + Clone + Send + Sync + 'static) -> Client {
        let transport = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let transport = transport.clone();
            let report = report.clone();
            async move {
                let body = if is_watch(&request) {
                    transport.watch(request, report).await?
                } else {
                    transport.page(request, report).await?
                };
                Ok::<_, Cause>(Response::new(body))
            }
        });
        Client::new(service, self.upstream.default_namespace())
    }

    /// Holds back every request for `pause`.
    pub fn defer(&self, pause: Duration) {
        let mut schedule = lock(&self.schedule);
        schedule.request = schedule
            .request
            .max(Instant::now() + pause.min(MAX_RETRY_AFTER));
    }

    /// Returns the whole body of a successful response.
    pub async fn fetch(&self, request: Request<Body>) -> Result<Bytes, Cause> {
        let fetch = async { read_whole(self.open(request).await?).await };
        timeout(RESPONSE_TIMEOUT, fetch)
            .await
            .map_err(|_| Cause::Silent(RESPONSE_TIMEOUT))?
    }

    /// Fetches one page of a list, and asks again while the server is overloaded.
    async fn page(
        &self,
        request: Request<Body>,
        report: impl Fn(HttpProgress),
    ) -> Result<ResponseBody, Cause> {
        let (head, _) = request.into_parts();
        loop {
            let due = lock(&self.schedule).request;
            sleep_until(due).await;
            let request = Request::from_parts(head.clone(), Body::empty());
            match self.fetch(request).await {
                Ok(page) => {
                    return Ok(Full::new(page)
                        .map_err(|never| match never {})
                        .boxed_unsync());
                }
                Err(cause) if cause.is_overload() && self.throttling == Throttling::Wait => {
                    self.defer(MIN_RETRY_AFTER);
                    report(HttpProgress::Retrying(cause));
                }
                Err(cause) => return Err(cause),
            }
        }
    }

    /// Opens a watch, but not too soon after the last one.
    async fn watch(
        &self,
        request: Request<Body>,
        report: impl Fn(HttpProgress) + Send + 'static,
    ) -> Result<ResponseBody, Cause> {
        let due = lock(&self.schedule).next_watch();
        sleep_until(due).await;
        lock(&self.schedule).watch = Instant::now() + WATCH_INTERVAL;
        let opened = timeout(WATCH_SILENCE, self.open(request)).await;
        let body = opened.map_err(|_| Cause::Silent(WATCH_SILENCE))??;
        report(HttpProgress::WatchOpened);
        Ok(StreamBody::new(watch_lines(body, report)).boxed_unsync())
    }

    /// Sends a request, and turns a refusal into an error.
    async fn open(&self, request: Request<Body>) -> Result<Body, Cause> {
        let response = self.upstream.send(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        if let Some(pause) = retry_after(&response) {
            self.defer(pause);
        }
        let body = read_whole(response.into_body()).await?;
        Err(Cause::refusal(status, &body))
    }
}

impl Schedule {
    fn next_watch(&self) -> Instant {
        self.request.max(self.watch)
    }
}

fn is_watch(request: &Request<Body>) -> bool {
    let query = request.uri().query().unwrap_or_default();
    query.split('&').any(|pair| pair == "watch=true")
}

/// Reads `Retry-After`, which the API server always gives in seconds.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    Some(Duration::from_secs(text.parse().ok()?))
}

async fn read_whole(body: Body) -> Result<Bytes, Cause> {
    match Limited::new(body, MAX_RESPONSE_SIZE).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) => Err(Cause::Other(error::chain(&*error))),
    }
}

/// Passes a watch on line by line, and fails it when it goes silent.
fn watch_lines(
    body: Body,
    report: impl Fn(HttpProgress),
) -> impl Stream<Item = Result<Frame<Bytes>, Cause>> {
    let lines = Lines::new(body, MAX_EVENT_SIZE);
    stream::try_unfold((lines, report), async |(mut lines, report)| {
        let line = timeout(WATCH_SILENCE, lines.next()).await;
        let line = line
            .map_err(|_| Cause::Silent(WATCH_SILENCE))?
            .map_err(Cause::other)?;
        let Some(line) = line else { return Ok(None) };
        report(HttpProgress::Heard);
        Ok(Some((Frame::data(line.into()), (lines, report))))
    })
}
