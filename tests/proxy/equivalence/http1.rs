//! HTTP/1 scripts. Each request tells its server what to do with it.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, ErrorKind, Write},
    net::{SocketAddr, TcpStream},
    sync::Mutex,
    thread,
    time::Duration,
};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::{
    KIB, Transcript, assert_same, balance, balance_under_rule, content, describe, seeds, size,
};
use crate::harness::{Peer, Proxy, backend, prepared};

/// How often each flaky step has yet to fail.
static FAILURES: Mutex<BTreeMap<usize, u8>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Step {
    id: usize,
    kind: Kind,
    upload: usize,
    download: usize,
    is_chunked: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Kind {
    Plain,
    /// The next request is sent without waiting for this one's answer.
    Pipelined,
    /// The server answers before it reads the body.
    Early,
    /// The server answers, reads none of the body, and closes once the client has sent what it can.
    EarlyThenClose,
    /// The server closes after its answer, with `Connection: close` or without a word.
    Last,
    ThenClose,
    /// The server closes in place of an answer, or in the middle of it.
    Unanswered,
    Truncated,
    /// The client resets in the middle of its upload.
    Cancelled,
    /// Under a rule that retries, the server first answers 503, and then closes with no answer.
    Flaky,
}

fn script(rng: &mut Rng, client: usize) -> Vec<Step> {
    use Kind::*;
    let usual = [
        Plain,
        Plain,
        Pipelined,
        Pipelined,
        Pipelined,
        Early,
        EarlyThenClose,
    ];
    let ends = [
        EarlyThenClose,
        Last,
        ThenClose,
        Unanswered,
        Truncated,
        Cancelled,
    ];
    let mut steps = Vec::<Step>::new();
    for index in 0..16 {
        let kind = match steps.last() {
            _ if index == 15 => Plain,
            Some(last) if last.kind == Pipelined => rng.choice([Plain, Pipelined, Last]).unwrap(),
            _ => *rng
                .choice(usual.iter().chain(&ends).collect::<Vec<_>>())
                .unwrap(),
        };
        let upload = match kind {
            // About what the sockets between the proxy and a server hold.
            EarlyThenClose => rng.usize(2400 * KIB..4600 * KIB),
            _ => size(rng) + usize::from(kind == Cancelled),
        };
        let download = if kind == EarlyThenClose {
            0
        } else {
            size(rng) + 2
        };
        let is_chunked = kind != EarlyThenClose && rng.u8(..4) == 0;
        steps.push(Step {
            id: client * 100 + index,
            kind,
            upload,
            download,
            is_chunked,
        });
    }
    steps
}

fn message(start: &str, step: Step, size: usize) -> Vec<u8> {
    let body = content(step.id, size);
    let head = format!(
        "{start}\r\nStep: {}\r\n",
        serde_json::to_string(&step).unwrap()
    );
    if !step.is_chunked {
        return [
            format!("{head}Content-Length: {size}\r\n\r\n").into_bytes(),
            body,
        ]
        .concat();
    }
    let mut bytes = format!("{head}Transfer-Encoding: chunked\r\n\r\n").into_bytes();
    for chunk in body.chunks(30_000).chain([&[][..]]) {
        bytes.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    bytes
}

/// Reads a head that begins with `start`. Anything else there is `InvalidData`.
fn read_head(stream: &mut impl BufRead, start: &str) -> io::Result<Step> {
    let mut begun = vec![0; start.len()];
    stream.read_exact(&mut begun)?;
    if begun != start.as_bytes() {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut step = None;
    for line in stream.lines().skip(1) {
        match line?.as_str() {
            "" => return step.ok_or(ErrorKind::InvalidData.into()),
            line => {
                step = step.or(line
                    .strip_prefix("Step: ")
                    .and_then(|it| serde_json::from_str(it).ok()))
            }
        }
    }
    Err(ErrorKind::UnexpectedEof.into())
}

fn read_body(stream: &mut impl BufRead, step: Step, size: usize) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let mut length = size;
        if step.is_chunked {
            let line = stream.lines().next().ok_or(ErrorKind::UnexpectedEof)??;
            length = usize::from_str_radix(&line, 16).map_err(io::Error::other)?;
        }
        let mut chunk = vec![0; length + if step.is_chunked { 2 } else { 0 }];
        stream.read_exact(&mut chunk)?;
        body.extend(&chunk[..length]);
        if !step.is_chunked || length == 0 {
            return Ok(body);
        }
    }
}

fn serve(stream: TcpStream, transcript: &Transcript) -> io::Result<()> {
    let mut stream = BufReader::new(prepared(stream));
    loop {
        let step = read_head(&mut stream, "PUT / ")?;
        let id = step.id;
        if step.kind == Kind::Flaky
            && let Some(failures) = FAILURES
                .lock()
                .unwrap()
                .get_mut(&id)
                .filter(|left| **left > 0)
        {
            *failures -= 1;
            let busy = b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n";
            return stream
                .get_mut()
                .write_all(if *failures == 1 { busy } else { b"" });
        }
        transcript.note(format!("server got the head of {id}"));
        let close = if step.kind == Kind::Last {
            "\r\nConnection: close"
        } else {
            ""
        };
        let response = message(&format!("HTTP/1.1 200 OK{close}"), step, step.download);
        let is_early = matches!(step.kind, Kind::Early | Kind::EarlyThenClose);
        if is_early {
            stream.get_mut().write_all(&response)?;
        }
        if step.kind == Kind::EarlyThenClose {
            transcript.wait_for(&format!("client is done with {id}"));
        } else {
            let body = read_body(&mut stream, step, step.upload).map(|body| describe(id, &body));
            transcript.note(format!(
                "server got {} of {id}",
                body.as_deref().unwrap_or("a part")
            ));
        }
        match step.kind {
            Kind::Early | Kind::EarlyThenClose | Kind::Unanswered | Kind::Cancelled => {}
            Kind::Truncated => stream
                .get_mut()
                .write_all(&response[..response.len() - 1])?,
            _ => stream.get_mut().write_all(&response)?,
        }
        if !matches!(
            step.kind,
            Kind::Plain | Kind::Flaky | Kind::Pipelined | Kind::Early
        ) {
            drop(stream);
            transcript.note(format!("server closed after {id}"));
            return Ok(());
        }
    }
}

fn start_server(transcript: &Transcript) -> SocketAddr {
    let (listener, address) = backend();
    socket2::SockRef::from(&listener)
        .set_read_timeout(None)
        .unwrap();
    let transcript = transcript.clone();
    thread::spawn(move || {
        while let Ok((stream, _)) = listener.accept() {
            let transcript = transcript.clone();
            thread::spawn(move || {
                if serve(stream, &transcript).is_err_and(|it| it.kind() == ErrorKind::InvalidData) {
                    transcript.note("server got bytes that are no request".into());
                }
            });
        }
    });
    address
}

/// Sends `steps` in one go, and returns a line for each response, and whether the connection is fit
/// for more. It reads while it writes, as a client must that may be answered early.
fn exchange(stream: &TcpStream, steps: &[Step], transcript: &Transcript) -> (Vec<String>, bool) {
    let last = steps[steps.len() - 1];
    let requests = steps
        .iter()
        .map(|step| message("PUT / HTTP/1.1", *step, step.upload));
    let requests = requests.collect::<Vec<_>>().concat();
    let mut writer = stream;
    if last.kind == Kind::Cancelled {
        writer.write_all(&requests[..requests.len() - 1]).unwrap();
        transcript.wait_for(&format!("server got the head of {}", last.id));
        stream.abort();
        return (Vec::new(), false);
    }
    let may_stall = last.kind == Kind::EarlyThenClose;
    stream
        .set_write_timeout(may_stall.then_some(Duration::from_millis(100)))
        .unwrap();
    thread::scope(|scope| {
        let sent = scope.spawn(move || writer.write_all(&requests));
        let mut reader = BufReader::new(stream);
        let lines = steps
            .iter()
            .map(|asked| match read_head(&mut reader, "HTTP/1.1 200 ") {
                Ok(step) => {
                    let body = read_body(&mut reader, step, step.download);
                    let body = body.map_or("a part".into(), |body| describe(step.id, &body));
                    format!("client got {body} of {} for {}", step.id, asked.id)
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::InvalidData) =>
                {
                    format!("client got \"{error}\" for {}", asked.id)
                }
                Err(_) => format!("client got nothing for {}", asked.id),
            });
        let lines = lines.collect();
        let is_over = matches!(last.kind, Kind::Last | Kind::Unanswered | Kind::Truncated);
        (lines, sent.join().unwrap().is_ok() && !is_over)
    })
}

fn play(steps: &[Step], target: SocketAddr, transcript: &Transcript) {
    let dial = || prepared(TcpStream::connect(target).unwrap());
    let mut kept = None;
    let mut may_be_stale = false;
    for batch in steps.split_inclusive(|step| step.kind != Kind::Pipelined) {
        let last = batch[batch.len() - 1];
        let mut stream = kept.take().unwrap_or_else(dial);
        let has_arrived = || transcript.has(&format!("server got the head of {}", batch[0].id));
        // A client may keep a connection that its server has closed without a word. As real ones
        // do, it tries a new one if that fails. A cancelled request would not find out.
        if may_be_stale && last.kind == Kind::Cancelled {
            stream = dial();
        }
        let (mut lines, mut is_fit) = exchange(&stream, batch, transcript);
        if may_be_stale && !has_arrived() {
            stream = dial();
            (lines, is_fit) = exchange(&stream, batch, transcript);
        }
        lines.into_iter().for_each(|line| transcript.note(line));
        kept = is_fit.then_some(stream);
        if last.kind == Kind::EarlyThenClose {
            thread::sleep(Duration::from_millis(50));
        }
        transcript.note(format!("client is done with {}", last.id));
        may_be_stale = matches!(last.kind, Kind::EarlyThenClose | Kind::ThenClose);
        match last.kind {
            Kind::Plain | Kind::Flaky => {}
            Kind::Early => transcript.wait_for(&format!(
                "server got {} sound bytes of {}",
                last.upload, last.id
            )),
            _ => transcript.wait_for(&format!("server closed after {}", last.id)),
        }
        if may_be_stale {
            thread::sleep(Duration::from_millis(20));
        }
    }
}

/// Compares the scripts of `seeds`, each after `adapt`.
fn compare(
    seeds: std::ops::Range<u64>,
    start: impl Fn(&[SocketAddr]) -> Proxy,
    adapt: fn(&mut Step),
) -> Proxy {
    let transcript = Transcript::default();
    let servers = [(); 3].map(|()| start_server(&transcript));
    let proxy = start(&servers);
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let mut scripts: Vec<_> = (0..rng.usize(2..6))
            .map(|client| script(&mut rng, client))
            .collect();
        scripts.iter_mut().flatten().for_each(adapt);
        let run = |target| {
            thread::scope(|scope| {
                for steps in &scripts {
                    scope.spawn(|| play(steps, target, &transcript));
                }
            });
            transcript.take()
        };
        let direct = run(servers[0]);
        let flaky = scripts
            .iter()
            .flatten()
            .filter(|step| step.kind == Kind::Flaky);
        FAILURES
            .lock()
            .unwrap()
            .extend(flaky.map(|step| (step.id, 2)));
        assert_same(seed, &direct, &run(proxy.listeners[0]));
    }
    proxy
}

#[test]
fn balanced_http1_shows_each_peer_what_a_direct_connection_does() {
    compare(seeds(0..8), |servers| balance(servers, "http"), |_| {});
}

#[test]
fn filters_a_timeout_and_a_dead_mirror_change_nothing_else_in_http1() {
    compare(
        seeds(0..4),
        |servers| balance_under_rule(servers, "http", ""),
        |_| {},
    );
}

#[test]
fn retries_make_flaky_http1_servers_look_sound() {
    let retry = "retry: {codes: [503], attempts: 2, backoff: 1ms}";
    let adapt = |step: &mut Step| {
        if matches!(
            step.kind,
            Kind::Unanswered | Kind::EarlyThenClose | Kind::ThenClose
        ) {
            step.kind = Kind::Flaky;
            step.upload = step.upload.min(600 * KIB);
        }
    };
    for seed in seeds(0..4) {
        // Each has a retry budget of its own.
        let proxy = compare(
            seed..seed + 1,
            |servers| balance_under_rule(servers, "http", retry),
            adapt,
        );
        assert!(proxy.metric("route_retries_total", "retried") > 0.);
    }
}
