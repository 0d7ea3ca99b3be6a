//! A bounded soak over loopback: `cargo bench --bench soak`. `docs/testing.md` describes it.

mod calls;
mod clients;
mod mesh;
mod peers;
mod script;
mod shards;

use std::{
    fmt::Write,
    fs::{self, File},
    net::SocketAddr,
    path::Path,
    process::{Child, Command},
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use mesh::Mesh;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{interval, sleep},
};

/// How many lasting connections are opened in a second, over all soaks on the machine.
const OPENING_RATE: u64 = 400;
/// The second backend is killed and started again this often, in seconds.
const RESTART: u64 = 20;
/// How far above the first port the two proxies listen that pinned clients call. The second sends
/// them through tunnels.
const PINNING_PROXIES: [u16; 2] = [10, 20];
const TUNNEL_SERVER: u16 = 30;
const MESH: u16 = 40;
/// Each proxy logs to a file here, named after its first port.
const LOGS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/soak");
/// Idle tunnels close before this.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Parser)]
struct Options {
    /// How long to hold the connections, once all are open
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(20..=86_400))]
    seconds: u64,
    /// Pinned connections. A tenth more go to the backend that is killed
    #[arg(long, default_value_t = 10_000)]
    connections: usize,
    /// Short pinned connections a second
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,
    /// Clients of balanced ports
    #[arg(long, default_value_t = 240, value_parser = clap::value_parser!(u16).range(8..=2000))]
    clients: u16,
    /// The first of the loopback ports to use
    #[arg(long, default_value_t = 22_000)]
    port_base: u16,
    /// How many soaks share the machine, and so its rate of exchanges
    #[arg(long, hide = true, default_value_t = 1)]
    shards: u32,
    #[arg(long, hide = true)]
    backend: Option<u16>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn lasting_clients(&self) -> usize {
        self.connections + self.connections / 10
    }

    /// How long it takes to open their connections, in seconds.
    fn ramp(&self) -> u64 {
        self.lasting_clients() as u64 * u64::from(self.shards) / OPENING_RATE
    }
}

/// Ends with the soak, however that ends.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Listens on up to eight ports from `base` up, and has its admin above.
struct Proxy {
    process: Process,
    base: u16,
}

impl Proxy {
    fn start(
        base: u16,
        manifest: &Path,
        arguments: impl IntoIterator<Item = String>,
    ) -> Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_portwise"));
        command
            .args(["run", "--admin", &(base + 8).to_string(), "--manifests"])
            .arg(manifest);
        command.args(arguments);
        fs::create_dir_all(LOGS)?;
        command.stderr(File::create(format!("{LOGS}/{base}.log"))?);
        Ok(Self {
            process: Process(command.spawn()?),
            base,
        })
    }

    fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.process.0.id())).map_or(0, Iterator::count)
    }

    fn mebibytes(&self) -> f64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap_or_default();
        let field = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        field
            .and_then(|kibibytes| kibibytes.parse().ok())
            .unwrap_or(f64::NAN)
            / 1024.
    }
}

/// The proxies' RSS in MiB, second by second.
#[derive(Default)]
struct Memory {
    pinning: Vec<f64>,
    balancing: Vec<f64>,
}

/// The sum of a metric's series over the proxies.
async fn metric(proxies: &[Proxy], name: &str) -> Result<u64> {
    let mut sum = 0;
    for proxy in proxies {
        sum += metric_at(proxy.base, name).await?;
    }
    Ok(sum)
}

/// The same for the one proxy that listens from `base` up.
async fn metric_at(base: u16, name: &str) -> Result<u64> {
    let mut text = String::new();
    let mut admin = TcpStream::connect(loopback(base + 8)).await?;
    admin.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
    admin.read_to_string(&mut text).await?;
    let samples = text
        .lines()
        .filter(|line| line.starts_with(&format!("portwise_{name}")));
    Ok(samples
        .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
        .sum())
}

fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn start_backend(base: u16) -> Result<Process> {
    Ok(Process(
        Command::new(std::env::current_exe()?)
            .arg(format!("--backend={base}"))
            .spawn()?,
    ))
}

/// Each port is declared rightly, declared `tcp`, or undeclared. One edit in ten is broken.
fn edit_manifest(path: &Path, base: u16, may_break: bool) -> Result<()> {
    let mut text = "kind: EndpointSlice\nmetadata: {name: soak}\nendpoints: [{addresses: [127.0.0.1]}]\nports:\n".to_owned();
    for (port, own) in (base..).zip(["tcp", "http", "h2c", "ws"].repeat(2)) {
        let value = [own, own, "null", "null", "tcp"][fastrand::usize(..5)];
        writeln!(text, "- {{port: {port}, appProtocol: {value}}}")?;
    }
    Ok(fs::write(
        path,
        if may_break && fastrand::u8(..10) == 0 {
            text + "["
        } else {
            text
        },
    )?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;
    if let Some(base) = options.backend {
        return peers::backend(base).await;
    }
    // Each proxy has half of the connections, with two descriptors each, and needs room for more.
    let room = maximum.unwrap_or(u64::MAX) / 4 * 3;
    let shards = u16::try_from((options.lasting_clients() as u64).div_ceil(room))?;
    if shards > 1 {
        return shards::run(&options, shards).await;
    }
    let base = options.port_base;
    let folder = tempfile::tempdir()?;
    let manifest = folder.path().join("soak.yaml");
    edit_manifest(&manifest, base, false)?;
    println!(
        "{} connections for {} s, with logs in {LOGS}",
        options.connections, options.seconds
    );
    let (mesh, sidecars) = Mesh::start(base + MESH, folder.path()).await?;
    let mut proxies = start_pinning(base, &manifest, folder.path())?;
    let count = proxies.len();
    proxies.extend(sidecars);
    let (pinning, balancing) = proxies.split_at(count);
    let mut backends = [start_backend(base)?, start_backend(base + 4)?];
    sleep(Duration::from_secs(options.shards.into())).await;
    let descriptors = || proxies.iter().map(Proxy::descriptors).sum::<usize>();
    let at_start = descriptors();

    let ramp = options.ramp();
    let until = Instant::now() + Duration::from_secs(ramp + options.seconds);
    let mut clients = clients::start(&options, Duration::from_secs(ramp), until);
    mesh.start_clients(options.clients.into(), until, &mut clients);
    let mut memory = Memory::default();
    let mut ticks = interval(Duration::from_secs(1));
    for second in 1..=ramp + options.seconds {
        ticks.tick().await;
        while let Some(outcome) = clients.try_join_next() {
            outcome?.context("a client failed")?;
        }
        for backend in &mut backends {
            ensure!(backend.0.try_wait()?.is_none(), "a backend failed");
        }
        if second % 2 == 0 {
            edit_manifest(&manifest, base, true)?;
            mesh.edit_manifest()?;
        }
        if second % RESTART == RESTART / 2 {
            backends[1].0.kill()?;
            backends[1].0.wait()?;
            backends[1] = start_backend(base + 4)?;
        }
        if second > ramp {
            memory
                .pinning
                .push(pinning.iter().map(Proxy::mebibytes).sum());
            memory
                .balancing
                .push(balancing.iter().map(Proxy::mebibytes).sum());
        }
        if second % RESTART == 0 {
            let open = metric(&proxies, "open_connections").await?;
            let rss: f64 = proxies.iter().map(Proxy::mebibytes).sum();
            println!(
                "{second:4} s  {open:6} open  {:6} descriptors  {rss:5.1} MiB  {:8} exchanges",
                descriptors(),
                peers::EXCHANGES.load(Relaxed)
            );
        }
    }
    while let Some(outcome) = clients.join_next().await {
        outcome?.context("a client failed")?;
    }
    let ended = Instant::now();
    while descriptors() != at_start && ended.elapsed() < SETTLING {
        sleep(Duration::from_secs(1)).await;
    }
    let at_end = descriptors();
    mesh.conclude()?;
    conclude(&proxies, (at_start, at_end), &memory).await
}

/// Starts a plain proxy and a pair of sidecars, with the certificates in `folder`.
fn start_pinning(base: u16, manifest: &Path, folder: &Path) -> Result<Vec<Proxy>> {
    let forwards =
        |own: u16| (0..8).map(move |n| format!("--forward={}=127.0.0.1:{}", own + n, base + n));
    let mesh_port = base + TUNNEL_SERVER;
    let pod = folder.join("pod.yaml");
    fs::write(&pod, mesh::server_pod(mesh_port))?;
    let mtls = |name: &str| {
        let identity = format!("--identity={}", folder.join(name).display());
        [
            "--mtls=strict".to_owned(),
            identity,
            format!("--manifests={}", pod.display()),
        ]
    };
    let [plain, client] = PINNING_PROXIES.map(|offset| base + offset);
    let listen = [format!("--mesh-port={mesh_port}")];
    Ok(vec![
        Proxy::start(plain, manifest, forwards(plain))?,
        Proxy::start(client, manifest, forwards(client).chain(mtls("client")))?,
        Proxy::start(
            mesh_port,
            manifest,
            listen.into_iter().chain(mtls("server")),
        )?,
    ])
}

async fn conclude(proxies: &[Proxy], descriptors: (usize, usize), memory: &Memory) -> Result<()> {
    let [exchanges, bytes, connections, resets] = [
        &peers::EXCHANGES,
        &peers::BYTES,
        &peers::CONNECTIONS,
        &peers::RESETS,
    ]
    .map(|it| it.load(Relaxed));
    println!(
        "{connections} connections, {exchanges} exchanges, {} MiB compared, {resets} scripted resets",
        bytes >> 20
    );
    let (loads, broken) = (
        metric(proxies, "manifest_loads").await?,
        metric(proxies, "manifest_errors").await?,
    );
    let reuses = metric(
        &proxies[..PINNING_PROXIES.len()],
        "tunnel_connects_total{via=\"reuse",
    )
    .await?;
    println!("{reuses} pinned connections have reused a tunnel");
    ensure!(reuses > 0, "no tunnel was reused");
    println!("{loads} manifest loads, {broken} broken edits");
    println!(
        "descriptors: {} at the start, {} at the end",
        descriptors.0, descriptors.1
    );
    ensure!(descriptors.0 == descriptors.1, "descriptors leaked");
    for (name, samples) in [
        ("pinning", &memory.pinning),
        ("balancing", &memory.balancing),
    ] {
        let quarters: Vec<_> = (samples.chunks_exact(samples.len() / 4))
            .map(|quarter| quarter.iter().sum::<f64>() / quarter.len() as f64)
            .collect();
        println!("mean RSS of the {name} proxies by quarter: {quarters:.1?} MiB");
        ensure!(
            quarters[3] <= quarters[1] * 1.1,
            "memory grew by more than a tenth after the first quarter"
        );
    }
    let faults = metric(proxies, "faults").await? + metric(proxies, "mismatches").await?;
    ensure!(
        faults == 0,
        "the proxy found fault with {faults} valid conversations"
    );
    println!("passed: no byte lost or changed");
    Ok(())
}
