//! `portwise demo`: the real proxy between small built-in clients and backends.

mod backends;
mod clients;

use std::{
    fmt::Write as _,
    io,
    io::Write,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use comfy_table::{Table, presets};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{
    core::{
        catalog::{Change, manifest},
        config::{Config, Forward},
    },
    proxy::Proxy,
};

const ANY_PORT: SocketAddr = loopback(0);
/// Bound only with `--stay`.
const WEB: SocketAddr = loopback(4180);
const ADMIN: SocketAddr = loopback(4191);
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Traffic {
    Kafka,
    Zookeeper,
    /// The server speaks first.
    Mysql,
    Http1,
    Grpc,
    Websocket,
}

/// Each port of the demo's Service: its name, what is sent to it, and its `appProtocol`.
const PORTS: [(&str, Traffic, Option<&str>); 16] = [
    ("kafka", Traffic::Kafka, Some("tcp")),
    ("zookeeper", Traffic::Zookeeper, Some("tcp")),
    ("mysql", Traffic::Mysql, Some("mysql")),
    ("web", Traffic::Http1, Some("http")),
    ("grpc", Traffic::Grpc, Some("kubernetes.io/h2c")),
    ("chat", Traffic::Websocket, Some("kubernetes.io/ws")),
    ("plain-kafka", Traffic::Kafka, None),
    ("plain-zookeeper", Traffic::Zookeeper, None),
    ("plain-mysql", Traffic::Mysql, None),
    ("plain-web", Traffic::Http1, None),
    ("plain-grpc", Traffic::Grpc, None),
    ("plain-chat", Traffic::Websocket, None),
    ("wrong-kafka", Traffic::Kafka, Some("http")),
    ("wrong-zookeeper", Traffic::Zookeeper, Some("http")),
    ("wrong-mysql", Traffic::Mysql, Some("http")),
    ("wrong-web", Traffic::Http1, Some("tcp")),
];

/// Runs the demo, and returns the proxy, which serves for as long as it is kept.
pub async fn run(stay: bool, out: &mut impl Write) -> Result<Proxy> {
    let proxy = start(stay).await?;
    let mut results = Vec::new();
    for ((name, traffic, _), address) in PORTS.iter().zip(proxy.forward_addresses()) {
        let result = timeout(TIMEOUT, clients::talk(*traffic, address)).await;
        let result = result.with_context(|| format!("no answer on port {name}"))?;
        results.push(result.unwrap_or_else(|_| "closed, no reply".to_owned()));
    }
    // A client's close takes a moment to reach the backend and come back.
    sleep(Duration::from_millis(50)).await;
    let records = serde_json::to_value(proxy.connections())?;
    let records = records.as_array().map_or(&[][..], Vec::as_slice);

    let text = format!("{}{}", findings(records, &results), suggestions(stay));
    match out.write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(proxy),
    }
}

/// Starts the backends, a proxy that reads an EndpointSlice for them, and its admin server.
async fn start(stay: bool) -> Result<Proxy> {
    let mut config = Config::default();
    let mut slice = "kind: EndpointSlice\n\
         metadata: {name: demo-1, labels: {kubernetes.io/service-name: demo}}\n\
         endpoints: [{addresses: [127.0.0.1]}]\n\
         ports:\n"
        .to_owned();
    for (name, traffic, app_protocol) in PORTS {
        let port = backends::start(traffic).await?.port();
        let app_protocol = app_protocol.unwrap_or("null");
        writeln!(
            slice,
            "- {{name: {name}, port: {port}, appProtocol: {app_protocol}}}"
        )?;
        let target = format!("demo:{name}").parse().map_err(anyhow::Error::msg)?;
        let listen = if stay && name == "plain-web" {
            WEB
        } else {
            ANY_PORT
        };
        config.forwards.push(Forward {
            listen,
            target,
            edge: Default::default(),
        });
    }
    let manifest =
        manifest::parse(slice.as_bytes(), &config.limits).map_err(|it| anyhow!(it.message))?;
    config.admin = stay.then_some(ADMIN);
    Proxy::start(
        &config,
        &Change {
            added: manifest.objects,
            ..Change::default()
        },
    )
}

const fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port)
}

fn findings(records: &[Value], results: &[String]) -> String {
    let word = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header([
        "PORT",
        "APPPROTOCOL",
        "HANDLING",
        "REASON",
        "OBSERVED",
        "CLIENT GOT",
    ]);
    let mut notes = String::new();
    for (((name, ..), record), result) in PORTS.iter().zip(records).zip(results) {
        let mut row = vec![
            (*name).to_owned(),
            word(&record["declarations"][0]["appProtocol"]),
        ];
        row.extend(["handling", "reason", "observed"].map(|field| word(&record[field])));
        row.push(if record["mismatch"] == true {
            "refused: mismatch".to_owned()
        } else {
            result.clone()
        });
        table.add_row(row);
        for note in record["notes"].as_array().into_iter().flatten() {
            notes += &format!(" {name}: {}\n", word(note).replace(". ", ".\n   "));
        }
    }
    format!(
        "One connection went through the proxy to each port of a Service. It recorded:\n\n{}\n\n\
         Its notes on the wrongly declared ports:\n\n{notes}\n",
        table.trim_fmt()
    )
}

fn suggestions(stay: bool) -> String {
    let lead = if stay {
        "The proxy runs until Ctrl-C. Try plain-web from another terminal"
    } else {
        "To try plain-web yourself, keep the demo running with `portwise demo --stay`, and then"
    };
    format!(
        "{lead}:\n\n \
         curl http://{WEB}/\n \
         curl --http2-prior-knowledge http://{WEB}/\n \
         curl http://{ADMIN}/connections\n \
         curl http://{ADMIN}/metrics\n"
    )
}
