//! Runs the binary, and stands on both sides of it.

use std::{
    fmt::Write as _,
    fs,
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use portwise::model::Sides;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);
pub const BINARY: &str = env!("CARGO_BIN_EXE_portwise");
pub const GET: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";
pub const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A proxy with a backend of the test's behind each listener.
pub struct Proxy {
    pub child: Child,
    pub folder: TempDir,
    pub listeners: Vec<SocketAddr>,
    pub backends: Vec<TcpListener>,
    pub admin: SocketAddr,
    logs: Arc<Mutex<Vec<Value>>>,
}

/// Both ends of one connection through the proxy.
pub struct Pair {
    pub ends: Sides<TcpStream>,
    pub address: SocketAddr,
}

pub fn backend() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    // Bounds `accept` too.
    socket2::SockRef::from(&listener)
        .set_read_timeout(Some(PATIENCE))
        .unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A slice of the Service `name` with one port, `web`, on loopback. `null` declares nothing.
pub fn slice(name: &str, port: u16, app_protocol: &str) -> String {
    format!(
        "---\nkind: EndpointSlice\nmetadata: {{name: {name}-{port}, labels: {{kubernetes.io/service-name: {name}}}}}\n\
         endpoints: [{{addresses: [127.0.0.1]}}]\nports: [{{name: web, port: {port}, appProtocol: {app_protocol}}}]\n"
    )
}

/// An address that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (socket2::Socket, SocketAddr) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Some(found) => return found,
            None if start.elapsed() > PATIENCE => panic!("gave up waiting for {what}"),
            None => thread::sleep(Duration::from_millis(5)),
        }
    }
}

/// Waits until the socket at the other end of `stream` has keepalive, and says when it will probe.
pub fn next_keepalive_probe(stream: &TcpStream) -> Duration {
    let [own, far] = [stream.peer_addr(), stream.local_addr()]
        .map(|address| format!("0100007F:{:04X}", address.unwrap().port()));
    // The sixth column is the kind of timer, 2 for keepalive, and its hundredths of a second.
    let ticks = eventually("a keepalive timer", || {
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        let row = table
            .lines()
            .find(|row| row.contains(&format!("{own} {far}")))?;
        u64::from_str_radix(row.split_whitespace().nth(5)?.strip_prefix("02:")?, 16).ok()
    });
    Duration::from_millis(ticks * 10)
}

impl Proxy {
    /// One listener for each `appProtocol`, with `config` added to the config file.
    pub fn start(app_protocols: &[&str], config: &str) -> Self {
        Self::forwarding(app_protocols, config, |_, address| address.to_string())
    }

    /// The same, but each listener leads to a Service and not to its one endpoint.
    pub fn balancing(app_protocols: &[&str], config: &str) -> Self {
        Self::forwarding(app_protocols, config, |name, _| format!("{name}:web"))
    }

    fn forwarding(
        app_protocols: &[&str],
        config: &str,
        target: fn(&str, SocketAddr) -> String,
    ) -> Self {
        let (mut manifest, mut forwards, mut backends) = (String::new(), Vec::new(), Vec::new());
        for app_protocol in app_protocols {
            let (listener, address) = backend();
            let name = format!("app{}", backends.len());
            manifest += &slice(&name, address.port(), app_protocol);
            forwards.push(target(&name, address));
            backends.push(listener);
        }
        let mut proxy = Self::with_manifest(&manifest, &forwards, config);
        proxy.backends = backends;
        proxy
    }

    pub fn with_manifest(manifest: &str, targets: &[impl AsRef<str>], config: &str) -> Self {
        Self::under(&["env"], manifest, targets, config)
    }

    /// The same, started by `wrapper`: a command that executes its further arguments.
    pub fn under(
        wrapper: &[&str],
        manifest: &str,
        targets: &[impl AsRef<str>],
        config: &str,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("manifests")).unwrap();
        fs::write(folder.path().join("manifests/app.yaml"), manifest).unwrap();
        let mut config = format!("{config}\nmanifests: [manifests]\nadmin: 0\nforward:\n");
        targets
            .iter()
            .for_each(|it| writeln!(config, "- 0={}", it.as_ref()).unwrap());
        fs::write(folder.path().join("config.yaml"), config).unwrap();

        let mut command = Command::new(wrapper[0]);
        command
            .args(&wrapper[1..])
            .arg(BINARY)
            .args(["run", "--access-log", "--config"])
            .arg(folder.path().join("config.yaml"));
        Self::spawn(command, folder, "admin listening")
    }

    /// Starts any program of ours, and waits for the log line that names its admin port.
    pub fn spawn(mut command: Command, folder: TempDir, announcement: &str) -> Self {
        let mut child = command
            .arg("--log-format=json")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let logs = Arc::new(Mutex::new(Vec::new()));
        let (stderr, sink) = (BufReader::new(child.stderr.take().unwrap()), logs.clone());
        thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                sink.lock()
                    .unwrap()
                    .push(serde_json::from_str(&line).unwrap_or(Value::String(line)));
            }
        });
        let admin = ([0; 4], 0).into();
        let mut proxy = Self {
            child,
            folder,
            listeners: Vec::new(),
            backends: Vec::new(),
            admin,
            logs,
        };
        fn address(line: &Value) -> SocketAddr {
            line["listen"].as_str().unwrap().parse().unwrap()
        }
        proxy.admin = address(&proxy.logged(announcement));
        proxy.listeners = proxy
            .logs(|line| line["message"] == "listening")
            .iter()
            .map(address)
            .collect();
        proxy
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.folder.path().join("manifests/app.yaml")
    }

    /// Returns once it is in force.
    pub fn rewrite(&self, manifest: &str) {
        let loads = || self.metric("manifest_loads_total", "");
        let before = loads();
        fs::write(self.manifest_path(), manifest).unwrap();
        eventually("the reload", || (loads() > before).then_some(()));
    }

    pub fn dial(&self, listener: usize) -> TcpStream {
        prepared(TcpStream::connect(self.listeners[listener]).unwrap())
    }

    pub fn connect(&self, listener: usize) -> Pair {
        Pair::new(self.dial(listener), &self.backends[listener])
    }

    /// Checks that a new connection is reset, and returns its record.
    pub fn expect_turned_away(&self, listener: usize) -> Value {
        // The reset can come before `connect` has returned.
        let read =
            TcpStream::connect(self.listeners[listener]).and_then(|it| prepared(it).read(&mut [0]));
        assert_eq!(
            read.map_err(|it| it.kind()),
            Err(ErrorKind::ConnectionReset)
        );
        self.json("/connections").pop().unwrap()
    }

    /// The status and body of an admin route.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut stream = prepared(TcpStream::connect(self.admin).unwrap());
        stream.send(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes());
        let response = String::from_utf8(stream.rest()).unwrap();
        (
            response[9..12].parse().unwrap(),
            response.split_once("\r\n\r\n").unwrap().1.to_owned(),
        )
    }

    pub fn json(&self, path: &str) -> Vec<Value> {
        serde_json::from_str(&self.get(path).1).unwrap()
    }

    /// The latest record of the connection from `client`, once it satisfies `ready`.
    pub fn record_when(&self, client: SocketAddr, ready: impl Fn(&Value) -> bool) -> Value {
        eventually("a record", || {
            let all = self.json("/connections").into_iter();
            all.rev()
                .find(|it| it["client"] == client.to_string())
                .filter(&ready)
        })
    }

    pub fn record(&self, client: SocketAddr) -> Value {
        self.record_when(client, |_| true)
    }

    /// `WHO CAUSE`, once the connection has closed.
    pub fn ending(&self, client: SocketAddr) -> String {
        words(
            &self.record_when(client, |it| it["open"] == false),
            &["closedBy", "closeCause"],
        )
    }

    /// The sum of the series of `portwise_NAME` whose labels contain `labels`.
    pub fn metric(&self, name: &str, labels: &str) -> f64 {
        // A metric with no series sums to 0, and so would one whose name is misspelt.
        let family = name.trim_end_matches("_count");
        let is_known = include_str!("../../docs/metrics.md").contains(&format!("{family}`"));
        assert!(is_known, "docs/metrics.md has no metric {name}");
        let text = self.get("/metrics").1;
        let samples = text
            .lines()
            .filter_map(|line| line.strip_prefix("portwise_")?.strip_prefix(name));
        let samples = samples.filter(|rest| rest.starts_with(['{', ' ']) && rest.contains(labels));
        samples
            .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub fn logs(&self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        self.logs
            .lock()
            .unwrap()
            .iter()
            .filter(|line| wanted(line))
            .cloned()
            .collect()
    }

    /// Waits for a line whose message contains `text`.
    pub fn logged(&self, text: &str) -> Value {
        eventually(text, || {
            self.logs(|line| line["message"].as_str().is_some_and(|it| it.contains(text)))
                .pop()
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn terminate(&self) {
        kill_process(self.pid(), Signal::TERM).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the exit", || self.child.try_wait().unwrap()).code()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id()))
            .unwrap()
            .count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let stray = self.logs(Value::is_string);
        if thread::panicking() {
            self.logs(|_| true)
                .iter()
                .rev()
                .take(10)
                .for_each(|line| eprintln!("{line}"));
        } else {
            assert!(
                stray.is_empty(),
                "the proxy wrote something other than JSON: {stray:?}"
            );
        }
    }
}

impl Pair {
    pub fn new(client: TcpStream, backend: &TcpListener) -> Self {
        let address = client.local_addr().unwrap();
        Self {
            ends: Sides {
                client: prepared(client),
                server: prepared(backend.accept().unwrap().0),
            },
            address,
        }
    }

    /// Checks that a request and its reply both arrive as they were sent.
    pub fn exchange(&mut self, request: &[u8], reply: &[u8]) {
        self.ends.client.send(request);
        self.ends.server.expect(request);
        self.ends.server.send(reply);
        self.ends.client.expect(reply);
    }
}

/// Some string fields of a JSON object, with `-` for null.
pub fn words(object: &Value, fields: &[&str]) -> String {
    fields
        .iter()
        .map(|field| object[field].as_str().unwrap_or("-"))
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn prepared(stream: TcpStream) -> TcpStream {
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub trait Peer {
    fn send(&mut self, bytes: &[u8]);
    fn expect(&mut self, bytes: &[u8]);
    /// Everything up to a FIN.
    fn rest(&mut self) -> Vec<u8>;
    fn expect_reset(&mut self);
    fn expect_silence(&mut self);
    fn fin(&self);
    /// Makes dropping this end an RST.
    fn abort(&self);
}

impl Peer for TcpStream {
    fn send(&mut self, bytes: &[u8]) {
        self.write_all(bytes).unwrap();
    }

    fn expect(&mut self, bytes: &[u8]) {
        let mut got = Vec::new();
        let read = self.take(bytes.len() as u64).read_to_end(&mut got);
        let show = |it: &[u8]| {
            format!(
                "{} bytes: {}",
                it.len(),
                it[..it.len().min(300)].escape_ascii()
            )
        };
        assert!(
            got == bytes,
            "expected {}\n     got {} ({read:?})",
            show(bytes),
            show(&got)
        );
    }

    fn rest(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.read_to_end(&mut rest).unwrap();
        rest
    }

    fn expect_reset(&mut self) {
        assert_eq!(
            self.read(&mut [0]).map_err(|it| it.kind()),
            Err(ErrorKind::ConnectionReset)
        );
    }

    fn expect_silence(&mut self) {
        self.set_read_timeout(Some(Duration::from_millis(100)))
            .unwrap();
        assert_eq!(
            self.read(&mut [0]).map_err(|it| it.kind()),
            Err(ErrorKind::WouldBlock)
        );
        self.set_read_timeout(Some(PATIENCE)).unwrap();
    }

    fn fin(&self) {
        self.shutdown(Shutdown::Write).unwrap();
    }

    fn abort(&self) {
        socket2::SockRef::from(self)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
    }
}

/// The port on which a sidecar takes tunnels.
pub fn mesh_port(proxy: &Proxy) -> u16 {
    proxy.logged("mesh listening")["listen"]
        .as_str()
        .unwrap()
        .rsplit(':')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}
