//! h2c scripts. Each request tells its server what to do with it, and a client has many under way.

use std::{cell::RefCell, future::poll_fn, net::SocketAddr, time::Duration};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{StreamExt, future::join_all, stream};
use h2::{Reason, RecvStream, client::SendRequest, server::SendResponse};
use hyper::{HeaderMap, Request, Response};
use serde::{Deserialize, Serialize};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Mutex,
    task::{AbortHandle, LocalSet},
    time::{interval, sleep, timeout},
};

use super::{
    Transcript, assert_same, balance, balance_under_rule, content, describe,
    rough::{Roughness, churning_fields, digest},
    seeds, size,
};
use crate::harness::{PATIENCE, Proxy};

pub const H2C: &str = "kubernetes.io/h2c";
/// Wide enough that a stream that is not read holds up no other.
pub const CONNECTION_WINDOW: u32 = 1 << 30;
/// How often a peer changes its initial window, under rough conditions.
const WINDOW_PERIOD: Duration = Duration::from_millis(50);
/// How long a peer keeps its socket after its connection has ended.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Step {
    id: usize,
    kind: Kind,
    upload: usize,
    download: usize,
    has_trailers: bool,
    /// Decides the further fields of the heads and the trailers.
    field_seed: Option<u64>,
}

#[derive(Clone, Copy)]
enum Part {
    Request,
    Response,
    Trailers,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Kind {
    Plain,
    /// The server answers before it reads the body.
    Early,
    /// The server answers, and tells the client to send no more of the body.
    EarlyThenStop,
    /// The server sends GOAWAY, and then answers.
    GoAway,
    /// The server refuses the stream the first time.
    Refused,
    /// The server answers 503 the first time.
    Flaky,
    Reset,
    /// The client resets the stream once the server has it.
    Cancelled,
    /// The client closes a connection of its own once the server has the stream.
    Abandoned,
}

/// Whether a client sends again what a server has not processed. Through the proxy none needs to.
#[derive(Clone, Copy, PartialEq)]
enum Retries {
    Allowed,
    None,
}

impl Step {
    fn fields(self, part: Part) -> HeaderMap {
        match self.field_seed {
            Some(seed) => churning_fields(&mut Rng::with_seed(seed + part as u64)),
            None => HeaderMap::new(),
        }
    }
}

fn script(rng: &mut Rng, client: usize) -> Vec<Step> {
    use Kind::*;
    let kinds = [
        Plain,
        Plain,
        Plain,
        Early,
        EarlyThenStop,
        GoAway,
        Refused,
        Reset,
        Cancelled,
        Abandoned,
    ];
    let step = |index| Step {
        id: client * 100 + index,
        kind: rng.choice(kinds).unwrap(),
        upload: size(rng),
        download: size(rng),
        has_trailers: rng.bool(),
        field_seed: None,
    };
    (0..40).map(step).collect()
}

fn send_body(stream: &mut h2::SendStream<Bytes>, step: Step, size: usize) {
    let _ = stream.send_data(content(step.id, size).into(), !step.has_trailers);
    if step.has_trailers {
        let mut trailers = step.fields(Part::Trailers);
        trailers.insert("id", step.id.into());
        let _ = stream.send_trailers(trailers);
    }
}

async fn read_body(body: &mut RecvStream, id: usize) -> Result<String, h2::Error> {
    let mut all = Vec::new();
    loop {
        let bytes = match timeout(WINDOW_PERIOD, body.data()).await {
            Ok(Some(bytes)) => bytes?,
            Ok(None) => break,
            // The crate looks for a WINDOW_UPDATE that a smaller window has made due only at a release.
            Err(_) => Bytes::new(),
        };
        body.flow_control().release_capacity(bytes.len())?;
        all.extend_from_slice(&bytes);
    }
    let trailers = body.trailers().await?.as_ref().map(digest);
    Ok(format!("{} and {trailers:?}", describe(id, &all)))
}

pub async fn wait_for(transcript: &Transcript, line: String) {
    while !transcript.has(&line) {
        sleep(Duration::from_millis(2)).await;
    }
}

async fn answer(
    step: Step,
    mut body: RecvStream,
    mut respond: SendResponse<Bytes>,
    transcript: Transcript,
) {
    let id = step.id;
    let head = format!("server got the head of {id}");
    let is_first = !transcript.has(&head);
    transcript.note(head);
    let reply = |respond: &mut SendResponse<Bytes>| {
        let mut response = Response::new(());
        *response.headers_mut() = step.fields(Part::Response);
        if let Ok(mut stream) = respond.send_response(response, false) {
            send_body(&mut stream, step, step.download);
        }
    };
    match step.kind {
        Kind::Refused if is_first => return respond.send_reset(Reason::REFUSED_STREAM),
        Kind::Flaky if is_first => {
            return drop(
                respond.send_response(Response::builder().status(503).body(()).unwrap(), true),
            );
        }
        _ if !is_first && !matches!(step.kind, Kind::Refused | Kind::Flaky) => {
            transcript.note(format!("server got {id} twice"))
        }
        Kind::Reset => respond.send_reset(Reason::from(0x100 + id as u32)),
        Kind::Cancelled => {
            let reset = poll_fn(|cx| respond.poll_reset(cx)).await;
            transcript.note(format!("server saw {id} reset with {reset:?}"));
        }
        Kind::Abandoned => _ = poll_fn(|cx| respond.poll_reset(cx)).await,
        Kind::EarlyThenStop => reply(&mut respond),
        Kind::Early | Kind::Plain | Kind::GoAway | Kind::Refused | Kind::Flaky => {
            if step.kind == Kind::Early {
                reply(&mut respond);
            }
            transcript.note(format!(
                "server got {:?} of {id}",
                read_body(&mut body, id).await
            ));
            reply(&mut respond);
        }
    }
    transcript.note(format!("server is done with {id}"));
}

async fn serve(
    stream: TcpStream,
    transcript: Transcript,
    mut rough: Option<Roughness>,
) -> Result<(), h2::Error> {
    stream.set_nodelay(true).unwrap();
    let mut builder = h2::server::Builder::new();
    builder
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_local_error_reset_streams(None);
    if let Some(rough) = &mut rough {
        let settings = rough.settings();
        builder
            .initial_window_size(settings.initial_window)
            .header_table_size(settings.table_size)
            .max_frame_size(settings.frame_size)
            .max_concurrent_streams(settings.stream_limit)
            .data_frame_budget(usize::MAX);
    }
    let mut connection = builder.handshake(stream).await?;
    let mut ticks = interval(WINDOW_PERIOD);
    loop {
        let accepted = tokio::select! {
            accepted = connection.accept() => accepted.transpose()?,
            _ = ticks.tick() => {
                if let Some(rough) = &mut rough {
                    // This fails while the last change has yet to be acknowledged.
                    let _ = connection.set_initial_window_size(rough.window());
                }
                continue;
            }
        };
        let Some((request, respond)) = accepted else {
            return Ok(());
        };
        let step: Step = serde_json::from_slice(request.headers()["step"].as_bytes()).unwrap();
        let fields = digest(request.headers());
        transcript.note(format!("server got the fields {fields} of {}", step.id));
        if step.kind == Kind::GoAway {
            connection.graceful_shutdown();
        }
        tokio::spawn(answer(
            step,
            request.into_body(),
            respond,
            transcript.clone(),
        ));
    }
}

async fn start_server(transcript: &Transcript, mut rough: Option<Roughness>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let transcript = transcript.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let transcript = transcript.clone();
            let rough = rough.as_mut().map(Roughness::fork);
            tokio::spawn(async move {
                // Like real servers it lingers, or a late WINDOW_UPDATE would draw an RST.
                let lingering = socket2::SockRef::from(&stream).try_clone().unwrap();
                let _ = serve(stream, transcript, rough).await;
                sleep(LINGER).await;
                drop(lingering);
            });
        }
    });
    address
}

pub async fn dial(
    target: SocketAddr,
    mut rough: Option<Roughness>,
) -> (SendRequest<Bytes>, AbortHandle) {
    let stream = TcpStream::connect(target).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let mut builder = h2::client::Builder::new();
    builder
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_local_error_reset_streams(None);
    if let Some(rough) = &mut rough {
        let settings = rough.settings();
        builder
            .initial_window_size(settings.initial_window)
            .header_table_size(settings.table_size)
            .max_frame_size(settings.frame_size)
            .data_frame_budget(usize::MAX);
    }
    // A close would draw an RST, which destroys the last frames if a slow relay has yet to read them.
    let lingering = socket2::SockRef::from(&stream).try_clone().unwrap();
    let (sender, mut connection) = builder.handshake(stream).await.unwrap();
    let drive = async move {
        while timeout(WINDOW_PERIOD, &mut connection).await.is_err() {
            if let Some(rough) = &mut rough {
                let _ = connection.set_initial_window_size(rough.window());
            }
        }
        sleep(LINGER).await;
        drop(lingering);
    };
    (sender, tokio::spawn(drive).abort_handle())
}

async fn ask(
    sender: SendRequest<Bytes>,
    step: Step,
    transcript: &Transcript,
) -> Result<String, h2::Error> {
    let request = Request::put("http://web/").header("step", serde_json::to_string(&step).unwrap());
    let mut request = request.body(()).unwrap();
    request.headers_mut().extend(step.fields(Part::Request));
    let (response, mut upload) = sender.ready().await?.send_request(request, false)?;
    if matches!(step.kind, Kind::Cancelled | Kind::Abandoned) {
        upload.send_data(content(step.id, step.upload).into(), false)?;
        tokio::select! {
            biased;
            () = wait_for(transcript, format!("server got the head of {}", step.id)) => {}
            early = response => return early.map(|_| "an answer".into()),
        }
        if step.kind == Kind::Cancelled {
            upload.send_reset(Reason::from(0x100 + step.id as u32));
        }
        return Ok("nothing".into());
    }
    send_body(&mut upload, step, step.upload);
    let mut response = response.await?;
    if response.status() == 503 {
        return Err(Reason::REFUSED_STREAM.into());
    }
    let fields = digest(response.headers());
    let body = read_body(response.body_mut(), step.id).await;
    // An upload goes on after an early answer only while its handle is kept.
    wait_for(transcript, format!("server is done with {}", step.id)).await;
    Ok(format!("the fields {fields}, {}", body?))
}

async fn play(
    steps: &[Step],
    target: SocketAddr,
    retries: Retries,
    transcript: &Transcript,
    rough: Option<Roughness>,
) {
    let rough = RefCell::new(rough);
    let dial = || dial(target, rough.borrow_mut().as_mut().map(Roughness::fork));
    let shared = &Mutex::new(dial().await.0);
    let run = async |&step: &Step| {
        let outcome = loop {
            let own = if step.kind == Kind::Abandoned {
                Some(dial().await)
            } else {
                None
            };
            let sender = match &own {
                Some((sender, _)) => sender.clone(),
                None => shared.lock().await.clone(),
            };
            let outcome = ask(sender, step, transcript).await;
            if let Some((_, connection)) = own {
                connection.abort();
            }
            let is_unprocessed = |error: &h2::Error| {
                error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)
            };
            let has_arrived = transcript.has(&format!("server got the head of {}", step.id));
            match outcome {
                Err(error)
                    if retries == Retries::Allowed && (is_unprocessed(&error) || !has_arrived) =>
                {
                    *shared.lock().await = dial().await.0;
                }
                outcome => break outcome.map_err(|error| error.reason()),
            }
        };
        transcript.note(format!("client got {outcome:?} for {}", step.id));
        if outcome.is_ok() || step.kind == Kind::Reset {
            wait_for(transcript, format!("server is done with {}", step.id)).await;
        }
    };
    let run = async |step| {
        if timeout(PATIENCE, run(step)).await.is_err() {
            transcript.note(format!("client gave up on {}", step.id));
        }
    };
    stream::iter(steps)
        .for_each_concurrent(8, |step| run(step))
        .await;
}

/// Compares the scripts of `seeds`, each after `adapt`.
async fn compare(
    seeds: std::ops::Range<u64>,
    start: impl Fn(&[SocketAddr]) -> Proxy,
    adapt: fn(&mut Step),
) {
    let transcript = Transcript::default();
    let servers = join_all([(); 3].map(|()| start_server(&transcript, None))).await;
    let proxy = start(&servers);
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let mut scripts: Vec<_> = (0..rng.usize(2..5))
            .map(|client| script(&mut rng, client))
            .collect();
        scripts.iter_mut().flatten().for_each(adapt);
        let run = async |target, retries| {
            join_all(
                scripts
                    .iter()
                    .map(|steps| play(steps, target, retries, &transcript, None)),
            )
            .await;
            transcript.take()
        };
        let direct = run(servers[0], Retries::Allowed).await;
        let balanced = run(proxy.listeners[0], Retries::None).await;
        assert_same(seed, &direct, &balanced);
    }
}

/// Compares one script under rough conditions, with a relay on each side of the proxy.
async fn compare_rough(seed: u64) {
    let (transcript, mut rough) = (Transcript::default(), Roughness::new(seed));
    let (mut servers, mut rng) = (Vec::new(), Rng::with_seed(seed));
    for _ in 0..3 {
        let server = start_server(&transcript, Some(rough.fork())).await;
        servers.push(rough.relay(server).await);
    }
    let proxy = balance(&servers, H2C);
    let balanced_port = rough.relay(proxy.listeners[0]).await;
    let mut scripts = [0, 1].map(|client| script(&mut rng, client));
    scripts.iter_mut().for_each(|steps| steps.truncate(25));
    for step in scripts.iter_mut().flatten() {
        step.upload %= rough.largest_body();
        step.download %= rough.largest_body();
        step.field_seed = Some(rng.u32(..).into());
    }
    let mut run = async |target, retries| {
        let clients = scripts
            .iter()
            .map(|steps| play(steps, target, retries, &transcript, Some(rough.fork())));
        join_all(clients).await;
        transcript.take()
    };
    let direct = run(servers[0], Retries::Allowed).await;
    let balanced = run(balanced_port, Retries::None).await;
    assert_same(seed, &direct, &balanced);
}

#[tokio::test]
async fn random_splits_settings_and_fields_change_nothing_in_balanced_h2c() {
    for seed in seeds(0..4) {
        LocalSet::new().run_until(compare_rough(seed)).await;
    }
}

#[tokio::test]
async fn balanced_h2c_shows_each_peer_what_a_direct_connection_does() {
    compare(seeds(0..8), |servers| balance(servers, H2C), |_| {}).await;
}

#[tokio::test]
async fn filters_a_timeout_and_a_dead_mirror_change_nothing_else_in_h2c() {
    compare(
        seeds(0..3),
        |servers| balance_under_rule(servers, H2C, ""),
        |_| {},
    )
    .await;
}

#[tokio::test]
async fn retries_make_flaky_h2c_servers_look_sound() {
    let retry = "retry: {codes: [503], attempts: 2, backoff: 1ms}";
    let adapt = |step: &mut Step| {
        if step.kind == Kind::Reset {
            step.kind = Kind::Flaky;
        }
    };
    compare(
        seeds(0..3),
        |servers| balance_under_rule(servers, H2C, retry),
        adapt,
    )
    .await;
}
