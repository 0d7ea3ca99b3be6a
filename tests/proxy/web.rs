//! An HTTP/1 server that answers with its name, and a client that keeps its connection.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read},
    net::{SocketAddr, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use crate::harness::{PATIENCE, Peer, Proxy, backend, slice};

pub struct Web {
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
    requests: Arc<AtomicUsize>,
    status: Arc<AtomicUsize>,
}

pub struct Client(pub BufReader<TcpStream>);

impl Web {
    pub fn start(name: &'static str) -> Self {
        Self::slow(name, Duration::ZERO)
    }

    /// It closes without a word on `/drop`, and after its answer on `/bye`.
    pub fn slow(name: &'static str, delay: Duration) -> Self {
        let (listener, address) = backend();
        let web = Self {
            address,
            connections: Arc::default(),
            requests: Arc::default(),
            status: Arc::new(200.into()),
        };
        let status = web.status.clone();
        let (connections, requests) = (web.connections.clone(), web.requests.clone());
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                connections.fetch_add(1, SeqCst);
                let (mut stream, requests) = (BufReader::new(stream), requests.clone());
                let status = status.clone();
                thread::spawn(move || {
                    while let Some((head, _)) = message(&mut stream) {
                        requests.fetch_add(1, SeqCst);
                        if head.contains(" /drop ") {
                            return;
                        }
                        thread::sleep(delay);
                        // `/echo/TEXT` is answered with the text after the name.
                        let echo = head
                            .split(' ')
                            .nth(1)
                            .and_then(|path| path.strip_prefix("/echo/"));
                        let name = format!("{name}{}", echo.unwrap_or_default());
                        let length = name.len();
                        let status = status.load(SeqCst);
                        stream.get_mut().send(
                            format!(
                                "HTTP/1.1 {status} OK\r\nContent-Length: {length}\r\n\r\n{name}"
                            )
                            .as_bytes(),
                        );
                        if head.contains(" /bye ") {
                            return;
                        }
                    }
                });
            }
        });
        web
    }

    pub fn slice(&self, service: &str, app_protocol: &str) -> String {
        slice(service, self.address.port(), app_protocol)
    }

    pub fn answer_with(&self, status: usize) {
        self.status.store(status, SeqCst);
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }
}

/// A Service whose port 80 is named as the slices' ports are. `spec` is added to its own.
pub fn service(name: &str, app_protocol: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: Service\nmetadata: {{name: {name}}}\nspec: {{ports: [{{name: web, port: 80, appProtocol: {app_protocol}}}], {spec}}}\n"
    )
}

/// The head, and the body that its Content-Length gives.
fn message(stream: &mut BufReader<TcpStream>) -> Option<(String, String)> {
    let (mut head, mut body) = (String::new(), String::new());
    while !head.ends_with("\r\n\r\n") {
        stream
            .read_line(&mut head)
            .ok()
            .filter(|count| *count > 0)?;
    }
    let length = head
        .lines()
        .find_map(|it| it.strip_prefix("Content-Length: ")?.parse().ok());
    stream
        .take(length.unwrap_or(0))
        .read_to_string(&mut body)
        .ok()?;
    Some((head, body))
}

impl Client {
    pub fn of(proxy: &Proxy) -> Self {
        Self(BufReader::new(proxy.dial(0)))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.get_ref().local_addr().unwrap()
    }

    /// `request` is `METHOD TARGET`, and then any fields, each after a line feed.
    pub fn send(&mut self, request: &str) {
        let (line, fields) = request.split_once('\n').unwrap_or((request, "Accept: */*"));
        let fields = fields.replace('\n', "\r\n");
        self.0
            .get_mut()
            .send(format!("{line} HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n").as_bytes());
    }

    /// `None` if the connection has ended first, and not if it is only silent.
    pub fn response(&mut self) -> Option<(String, String)> {
        let start = Instant::now();
        let response = message(&mut self.0);
        assert!(
            response.is_some() || start.elapsed() < PATIENCE / 2,
            "neither a response nor a close"
        );
        response
    }

    /// The server's name, or else the status.
    pub fn ask(&mut self, request: &str) -> String {
        self.send(request);
        let (head, body) = self.response().expect("a response");
        if head.starts_with("HTTP/1.1 200") {
            body
        } else {
            head[9..12].to_owned()
        }
    }

    pub fn tally(&mut self, request: &str, times: usize) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        (0..times).for_each(|_| *counts.entry(self.ask(request)).or_default() += 1);
        counts
    }

    /// Who answers, in order and with spaces between.
    pub fn answerers(&mut self, request: &str) -> String {
        self.tally(request, 150)
            .into_keys()
            .collect::<Vec<_>>()
            .join(" ")
    }
}
