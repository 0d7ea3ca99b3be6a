//! The two ends of the soak's connections.

use std::{
    io,
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::script::{KINDS, Kind, Script, seed_in};

pub static EXCHANGES: AtomicU64 = AtomicU64::new(0);
pub static BYTES: AtomicU64 = AtomicU64::new(0);
pub static CONNECTIONS: AtomicU64 = AtomicU64::new(0);
pub static RESETS: AtomicU64 = AtomicU64::new(0);

/// One permit for each exchange under way, with its connect. Without them, a machine that is too
/// small for the load would queue connects until they time out. With them it only runs slower.
pub static UNDER_WAY: Semaphore = Semaphore::const_new(128);

const STUCK: Duration = Duration::from_secs(60);

/// Listens on one port for each kind, from `base` up. Exits with 1 at the first wrong byte.
pub async fn backend(base: u16) -> Result<()> {
    for (port, kind) in (base..).zip(KINDS) {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(([127, 0, 0, 1], port).into())?;
        let listener = socket.listen(4096)?;
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(async move {
                    // Whether an early end was in the script is for the client to say.
                    if let Some(error) = serve(kind, stream)
                        .await
                        .err()
                        .filter(|it| !it.is::<io::Error>())
                    {
                        eprintln!("backend: {error}");
                        std::process::exit(1);
                    }
                });
            }
        });
    }
    std::future::pending().await
}

async fn serve(kind: Kind, mut stream: TcpStream) -> Result<()> {
    let mut opening = Vec::with_capacity(100);
    let mut script = loop {
        if stream.read_buf(&mut opening).await? == 0 {
            return Ok(());
        }
        match seed_in(&opening) {
            Some(seed) => break Script::new(kind, seed),
            None => ensure!(opening.len() < 100, "no seed in {}", opening.escape_ascii()),
        }
    };
    while !opening.is_empty() || stream.peek(&mut [0]).await? > 0 {
        let exchange = script.next();
        ensure!(exchange.request.starts_with(&opening), "a changed opening");
        expect(
            &mut stream,
            &exchange.request[opening.len()..],
            exchange.slow_server,
        )
        .await?;
        opening.clear();
        if exchange.server_resets {
            stream
                .write_all(&exchange.response[..exchange.response.len() / 2])
                .await?;
            return Ok(stream.set_zero_linger()?);
        }
        stream.write_all(&exchange.response).await?;
    }
    Ok(())
}

/// One connection of up to `turns` exchanges, `pause` apart at most. Only to a backend that
/// `may_restart` can it be cut short outside the script, and even then no byte may be wrong.
pub async fn client(
    kind: Kind,
    to: SocketAddr,
    turns: u32,
    pause: Duration,
    until: Instant,
    may_restart: bool,
) -> Result<()> {
    match converse(kind, to, turns, pause, until).await {
        Err(error) if may_restart && error.is::<io::Error>() => {
            sleep(Duration::from_millis(fastrand::u64(100..1000))).await;
            Ok(())
        }
        outcome => outcome.with_context(|| format!("a connection to {to}")),
    }
}

async fn converse(
    kind: Kind,
    to: SocketAddr,
    turns: u32,
    pause: Duration,
    until: Instant,
) -> Result<()> {
    let mut permit = UNDER_WAY.acquire().await?;
    let mut stream = TcpStream::connect(to).await?;
    CONNECTIONS.fetch_add(1, Relaxed);
    let mut script = Script::new(kind, fastrand::u64(..));
    for _ in 0..turns {
        let exchange = script.next();
        if fastrand::u32(..100) == 0 {
            stream
                .write_all(&exchange.request[..exchange.request.len() / 2])
                .await?;
            RESETS.fetch_add(1, Relaxed);
            return Ok(stream.set_zero_linger()?);
        }
        timeout(STUCK, stream.write_all(&exchange.request)).await??;
        let received = timeout(
            STUCK,
            expect(&mut stream, &exchange.response, exchange.slow_client),
        )
        .await?;
        if exchange.server_resets {
            let error = received
                .err()
                .unwrap_or_else(|| anyhow::anyhow!("more came than was sent"));
            let is_reset = error
                .downcast_ref()
                .is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::ConnectionReset);
            RESETS.fetch_add(1, Relaxed);
            return if is_reset { Ok(()) } else { Err(error) };
        }
        received?;
        EXCHANGES.fetch_add(1, Relaxed);
        BYTES.fetch_add(
            (exchange.request.len() + exchange.response.len()) as u64,
            Relaxed,
        );
        drop(exchange);
        drop(permit);
        if !pause.is_zero() {
            // The connections end soon after `until`, but not all at once.
            let left = until.saturating_duration_since(Instant::now());
            sleep(pause.min(left + pause / 3).mul_f64(fastrand::f64())).await;
        }
        permit = UNDER_WAY.acquire().await?;
        if Instant::now() > until {
            break;
        }
    }
    stream.shutdown().await?;
    ensure!(
        timeout(STUCK, stream.read(&mut [0])).await?? == 0,
        "bytes that nobody sent"
    );
    Ok(())
}

async fn expect(stream: &mut TcpStream, mut expected: &[u8], slowly: bool) -> Result<()> {
    let mut buffer = vec![0; expected.len().min(64 * 1024)];
    while !expected.is_empty() {
        if slowly {
            sleep(Duration::from_millis(100)).await;
        }
        let room = buffer.len().min(expected.len());
        let count = stream.read(&mut buffer[..room]).await?;
        if count == 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        ensure!(
            expected.split_off(..count) == Some(&buffer[..count]),
            "a changed byte"
        );
    }
    Ok(())
}
