//! The two ends of the soak's balanced requests. A request names a seed, from which both derive its
//! body and its response's. None may fail, whatever becomes of endpoints and routes.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, StatusCode, Version, body::Incoming, client::conn, header::CONNECTION,
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

const STUCK: Duration = Duration::from_secs(60);
/// Half of the clients pause for up to this long, which outlasts an idle upstream.
const LONG_PAUSE: Duration = Duration::from_secs(4);
const SHORT_PAUSE: Duration = Duration::from_millis(200);
/// A server ends its connection after one request in this many.
const LAST_REQUEST_ODDS: u32 = 100;
const CANCELLATION_ODDS: u32 = 100;

/// One way through the proxies.
pub struct Lane {
    pub name: String,
    pub address: SocketAddr,
    pub version: Version,
    pub tls: Option<TlsConnector>,
    pub exchanges: AtomicU64,
    pub cancellations: AtomicU64,
    pub bytes: AtomicU64,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

fn payload(seed: u64) -> Bytes {
    let mut rng = Rng::with_seed(seed);
    // The largest can still be sent again after a GOAWAY.
    let most = if rng.u32(..200) == 0 { 1 << 20 } else { 2000 };
    let mut payload = vec![0; rng.usize(..most)];
    rng.fill(&mut payload);
    payload.into()
}

/// Serves HTTP/1 and h2c for ever.
pub async fn serve(listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(serve_and_linger(stream));
    }
}

/// hyper closes at once after its last response. A late WINDOW_UPDATE, from a proxy or a direct
/// client, would then draw an RST, which discards what is still unsent of that response.
async fn serve_and_linger(stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = stream.into_std()?;
    serve_connection(TcpStream::from_std(stream.try_clone()?)?).await;
    let mut stream = TcpStream::from_std(stream)?;
    stream.shutdown().await?;
    io::copy(&mut stream, &mut io::sink()).await?;
    Ok(())
}

async fn serve_connection(stream: TcpStream) {
    let go_away = Arc::new(Notify::new());
    let service = service_fn(|request| answer(request, go_away.clone()));
    let builder = auto::Builder::new(TokioExecutor::new());
    let mut connection = Box::pin(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = go_away.notified() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

async fn answer(
    request: Request<Incoming>,
    go_away: Arc<Notify>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let seed: u64 = request.uri().path()[1..].parse().unwrap_or_default();
    let version = request.version();
    let body = request.collect().await.map(|body| body.to_bytes());
    let mut response = Response::new(payload(!seed).into());
    if !body.is_ok_and(|body| body == payload(seed)) {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    }
    match (fastrand::u32(..LAST_REQUEST_ODDS), version) {
        (0, Version::HTTP_2) => go_away.notify_one(),
        (0, _) => drop(
            response
                .headers_mut()
                .insert(CONNECTION, "close".parse().expect("a word")),
        ),
        _ => {}
    }
    Ok(response)
}

impl Lane {
    /// One client, which makes one connection after another.
    pub async fn client(self: Arc<Self>, until: Instant) -> Result<()> {
        let pause = if fastrand::bool() {
            LONG_PAUSE
        } else {
            SHORT_PAUSE
        };
        while Instant::now() < until {
            sleep(pause.mul_f64(fastrand::f64())).await;
            let outcome = match self.version {
                Version::HTTP_2 => self.converse_h2c(pause, until).await,
                _ => self.converse_http1(pause, until).await,
            };
            outcome.with_context(|| self.name.clone())?;
        }
        Ok(())
    }

    async fn connect(&self) -> Result<TokioIo<Box<dyn Stream>>> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(match &self.tls {
            Some(tls) => Box::new(tls.connect("web".try_into()?, stream).await?),
            None => Box::new(stream),
        }))
    }

    async fn converse_http1(&self, pause: Duration, until: Instant) -> Result<()> {
        let (mut sender, connection) = conn::http1::handshake(self.connect().await?).await?;
        tokio::spawn(connection);
        // It is not ready again after `Connection: close`, or a cancellation.
        while Instant::now() < until && sender.ready().await.is_ok() {
            if !self
                .exchange(|request| sender.send_request(request))
                .await?
            {
                break;
            }
            sleep(pause.mul_f64(fastrand::f64())).await;
        }
        Ok(())
    }

    async fn converse_h2c(&self, pause: Duration, until: Instant) -> Result<()> {
        let stream = self.connect().await?;
        let (sender, connection) = conn::http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        for _ in (0..fastrand::u32(1..200)).take_while(|_| Instant::now() < until) {
            let streams = (0..fastrand::u32(1..8))
                .map(|_| self.exchange(|request| sender.clone().send_request(request)));
            try_join_all(streams).await?;
            sleep(pause.mul_f64(fastrand::f64())).await;
        }
        Ok(())
    }

    /// Makes one request, and returns whether it was seen through and not cancelled.
    async fn exchange<F>(&self, send: impl FnOnce(Request<Full<Bytes>>) -> F) -> Result<bool>
    where
        F: Future<Output = hyper::Result<Response<Incoming>>>,
    {
        let seed = fastrand::u64(..);
        let upload = payload(seed);
        let sent = upload.len();
        let response = send(Request::put(format!("http://web/{seed}")).body(upload.into())?);
        if fastrand::u32(..CANCELLATION_ODDS) == 0 {
            let _ = timeout(Duration::ZERO, response).await;
            self.cancellations.fetch_add(1, Relaxed);
            return Ok(false);
        }
        let response = timeout(STUCK, response).await??;
        ensure!(response.status() == StatusCode::OK, "{response:?}");
        let download = timeout(STUCK, response.collect()).await??.to_bytes();
        ensure!(download == payload(!seed), "a changed response");
        self.exchanges.fetch_add(1, Relaxed);
        self.bytes
            .fetch_add((sent + download.len()) as u64, Relaxed);
        Ok(true)
    }
}
