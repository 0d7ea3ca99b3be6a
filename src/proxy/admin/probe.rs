//! Runs a container's probe as the kubelet would.
//!
//! The redirect completes every handshake, so the kubelet's own `tcpSocket` probe would pass on a
//! dead application. The other kinds come here too, so that they are not counted as traffic.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::{
    HeaderMap, Request, StatusCode, Uri,
    client::conn::{http1, http2},
    header,
    header::{HeaderName, HeaderValue},
};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{
    core::{
        config::probe::{Action, Header, Probe},
        model::printable,
    },
    io::{
        http::{HttpResponse, text},
        pki,
        pki::Alpn,
    },
    proxy::{
        inbound::Inbound,
        transport::{Socket, TlsState},
    },
};

/// The kubelet follows this many redirects.
const MAX_REDIRECTS: usize = 10;
/// The kubelet reads this much of a response's body.
const MAX_BODY: usize = 10 * 1024;
const UNFIT_FOR_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Http,
    Https,
}

impl Scheme {
    fn of(url: &Uri) -> Self {
        if url.scheme_str() == Some("https") {
            Self::Https
        } else {
            Self::Http
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

/// Reaches the application on behalf of whoever has asked for a probe.
#[derive(Clone, Copy)]
pub struct Prober<'a> {
    pub inbound: &'a Inbound,
    /// The application sees this address, as it would without the sidecar.
    pub caller: IpAddr,
}

/// Runs `probe`, and gives the response for the kubelet.
///
/// `pod` is the address at which the kubelet called. Nothing that the application says is passed
/// on but its status, since anyone can call.
pub async fn run(
    probe: &Probe,
    pod: IpAddr,
    agent: Option<HeaderValue>,
    prober: Prober<'_>,
) -> HttpResponse {
    let address = SocketAddr::new(pod, probe.port);
    let check = async {
        match &probe.action {
            Action::Tcp => connect(prober, address, Scheme::Http, Alpn::Nothing)
                .await
                .map(|_| StatusCode::OK),
            Action::Http {
                https,
                path,
                headers,
            } => {
                let scheme = if *https { Scheme::Https } else { Scheme::Http };
                http(prober, address, scheme, path, headers, agent).await
            }
            Action::Grpc { service } => grpc(prober, address, service).await,
        }
    };
    let seconds = probe.timeout_seconds.max(1);
    let outcome = tokio::time::timeout(Duration::from_secs(seconds.into()), check).await;
    match outcome.unwrap_or_else(|_| Err(anyhow!("no answer in {seconds} s"))) {
        Ok(status) if (200..400).contains(&status.as_u16()) => text(StatusCode::OK, "passed"),
        Ok(status) if status.is_informational() => text(StatusCode::SERVICE_UNAVAILABLE, status),
        Ok(status) => text(status, "the application's own status"),
        Err(error) => {
            let cause = printable(&format!("{error:#}"));
            // The kubelet's event will show only the status.
            if prober.inbound.telemetry.may_warn() {
                tracing::info!(
                    port = probe.port,
                    "probe {} failed: {cause}",
                    probe.public_name()
                );
            }
            text(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("port {}: {cause}", probe.port),
            )
        }
    }
}

/// Connects to what a client of `address` would reach, with the port's TLS and PROXY settings.
async fn connect(
    prober: Prober<'_>,
    address: SocketAddr,
    scheme: Scheme,
    alpn: Alpn,
) -> Result<Socket> {
    let socket = prober
        .inbound
        .connect_for_probe(prober.caller, address, alpn)
        .await
        .map_err(|error| anyhow!(error.why))?;
    if scheme == Scheme::Http || prober.inbound.port(address.port()).terminates_tls() {
        return Ok(socket);
    }
    let connector = pki::unchecked_connector();
    let session = TlsState::connect(&socket, connector.config(), address.ip().into()).await?;
    Ok(socket.with_tls(session))
}

/// Runs an `httpGet` probe. It follows redirects while they stay on the pod's address.
async fn http(
    prober: Prober<'_>,
    pod: SocketAddr,
    scheme: Scheme,
    path: &str,
    given: &[Header],
    agent: Option<HeaderValue>,
) -> Result<StatusCode> {
    let mut headers = HeaderMap::new();
    for Header { name, value } in given {
        headers.append(HeaderName::try_from(name)?, value.try_into()?);
    }
    if let Some(agent) = agent {
        headers.entry(header::USER_AGENT).or_insert(agent);
    }
    // As for the kubelet, an empty value takes the default away.
    let accept = headers
        .entry(header::ACCEPT)
        .or_insert(HeaderValue::from_static("*/*"));
    if accept.is_empty() {
        headers.remove(header::ACCEPT);
    }
    headers.insert(header::CONNECTION, HeaderValue::from_static("close"));

    let scheme = scheme.as_str();
    let mut url = parse(&format!(
        "{scheme}://{pod}/{}",
        path.strip_prefix('/').unwrap_or(path)
    ))?;
    for _ in 0..MAX_REDIRECTS {
        let (status, location) = get(prober, pod.ip(), &url, headers.clone()).await?;
        if !matches!(status.as_u16(), 301..=303 | 307 | 308) {
            return Ok(status);
        }
        let Some(location) = location else {
            return Ok(status);
        };
        let next = resolve(&url, location.to_str()?)?;
        if next.host() != url.host() {
            return Ok(status);
        }
        url = next;
    }
    bail!("stopped after {MAX_REDIRECTS} redirects")
}

fn parse(url: &str) -> Result<Uri> {
    Ok(utf8_percent_encode(url, UNFIT_FOR_URI)
        .to_string()
        .parse()?)
}

/// RFC 3986, section 5.2, with dot segments left to the server.
fn resolve(base: &Uri, location: &str) -> Result<Uri> {
    let scheme = base.scheme_str().unwrap_or_default();
    let path = base.path();
    let root = format!("{scheme}://{}", base.authority().context("no host")?);
    let first_segment = location.split(['/', '?']).next().unwrap_or_default();
    let url = if first_segment.ends_with(':') {
        location.to_owned()
    } else if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{root}{location}")
    } else if location.starts_with('?') {
        format!("{root}{path}{location}")
    } else {
        let (folder, _) = path.rsplit_once('/').unwrap_or_default();
        format!("{root}{folder}/{location}")
    };
    parse(&url)
}

/// Sends one request, and returns the response's status and its `Location`.
async fn get(
    prober: Prober<'_>,
    pod: IpAddr,
    url: &Uri,
    headers: HeaderMap,
) -> Result<(StatusCode, Option<HeaderValue>)> {
    let target = match url.path_and_query() {
        Some(target) => target.as_str(),
        None => "/",
    };
    let mut request = Request::get(target).body(Empty::<Bytes>::new())?;
    *request.headers_mut() = headers;
    let host = url.authority().context("no host")?.as_str().try_into()?;
    request.headers_mut().entry(header::HOST).or_insert(host);
    let scheme = Scheme::of(url);
    let address = SocketAddr::new(pod, url.port_u16().unwrap_or(scheme.default_port()));
    let stream = connect(prober, address, scheme, Alpn::Http1).await?;
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await?;
    with_connection(connection, async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        // Hanging up at once would put a broken pipe in the application's log.
        let _ = Limited::new(body, MAX_BODY).collect().await;
        Ok((head.status, head.headers.get(header::LOCATION).cloned()))
    })
    .await
}

/// `grpc.health.v1.Health/Check`, whose two messages have one field each.
async fn grpc(prober: Prober<'_>, address: SocketAddr, service: &str) -> Result<StatusCode> {
    const SERVING: &[u8] = b"\0\0\0\0\x02\x08\x01";
    let mut message = vec![0x0a];
    let mut length = service.len();
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.as_bytes());
    let framed = [
        &[0][..],
        &u32::try_from(message.len())?.to_be_bytes(),
        &message,
    ]
    .concat();
    let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .header(header::CONTENT_TYPE, "application/grpc")
        .header(header::TE, "trailers")
        .body(Full::new(Bytes::from(framed)))?;

    let stream = TokioIo::new(connect(prober, address, Scheme::Http, Alpn::Http2).await?);
    let (mut sender, connection) = http2::handshake(LocalExecutor, stream).await?;
    with_connection(connection, async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_BODY)
            .collect()
            .await
            .map_err(anyhow::Error::from_boxed)?;
        let status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
        let status = status.and_then(|value| value.to_str().ok()?.parse::<u8>().ok());
        let status = status.context("the answer is not gRPC")?;
        ensure!(
            status == 0,
            "the health check ends with gRPC status {status}"
        );
        ensure!(body.to_bytes() == SERVING, "the service is not serving");
        Ok(StatusCode::OK)
    })
    .await
}

/// Runs hyper's tasks on this thread, which a [`Socket`] cannot leave.
#[derive(Clone)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

/// Runs `work` with its connection beside it, so that a timeout drops both.
async fn with_connection<T>(connection: impl Future, work: impl Future<Output = T>) -> T {
    let drive = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        done = work => done,
        never = drive => never,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_location_is_resolved_against_the_request() {
        let base = "http://10.0.0.1:80/a/b?c".parse().unwrap();
        for (location, url) in [
            ("/x y", "http://10.0.0.1:80/x%20y"),
            ("x?to=http://y", "http://10.0.0.1:80/a/x?to=http://y"),
            ("?x", "http://10.0.0.1:80/a/b?x"),
            ("//other/x", "http://other/x"),
            ("https://10.0.0.1/x", "https://10.0.0.1/x"),
        ] {
            assert_eq!(super::resolve(&base, location).unwrap().to_string(), url);
        }
    }
}
