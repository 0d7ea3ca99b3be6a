//! One line of `/tap`: whether it is wanted, and how it reads.
//!
//! Names are kept as text, so that a newer proxy's are shown as they are.

use std::{
    io::{self, Write},
    net::{IpAddr, SocketAddr},
};

use serde::Deserialize;

use crate::{
    core::{
        model::{Admittance, CloseCause, Direction, Protocol, Sides, printable},
        wire::name::Detail,
    },
    tools::output::{Columns, PLAIN, RED, YELLOW, or_dash},
};

pub const HEADER: [&str; 9] = [
    "TIME",
    "ID",
    "EVENT",
    "DIRECTION",
    "DESTINATION",
    "DECLARED",
    "OBSERVED",
    "HANDLING",
    "WHAT",
];
pub const WIDTHS: [usize; 9] = [12, 4, 7, 9, 18, 8, 9, 9, 0];

/// An empty list admits everything.
#[derive(Default)]
pub struct Filter {
    pub ports: Vec<u16>,
    pub direction: Option<Direction>,
    pub service: Option<String>,
    pub peer: Option<IpAddr>,
    pub observed: Vec<Protocol>,
    pub path: Option<String>,
    pub problems: bool,
}

#[derive(Deserialize)]
pub struct Event {
    event: String,
    time: String,
    connection: Connection,
    request: Option<TappedRequest>,
    bytes: Option<FirstBytes>,
    peer: Option<TappedPeer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Connection {
    id: u64,
    direction: String,
    client: SocketAddr,
    destination: SocketAddr,
    service: Option<String>,
    handling: String,
    reason: String,
    declared: Option<String>,
    observed: Option<String>,
    detail: Option<serde_json::Value>,
    mismatch: bool,
    fault: Option<String>,
    notes: Vec<String>,
    bytes_from: Sides<u64>,
    duration_seconds: f64,
    closed_by: Option<String>,
    close_cause: Option<String>,
    peer_identity: Option<String>,
    plaintext_reason: Option<String>,
    access: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TappedRequest {
    method: Option<String>,
    path: Option<String>,
    status: Option<u16>,
    grpc_status: Option<u8>,
    seconds: f64,
    endpoint: Option<SocketAddr>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TappedPeer {
    identity: Option<String>,
    plaintext_reason: Option<String>,
}

#[derive(Deserialize)]
struct FirstBytes {
    from: String,
    #[serde(with = "hex")]
    hex: Vec<u8>,
}

impl Filter {
    pub fn admits_port(&self, port: u16) -> bool {
        self.ports.is_empty() || self.ports.contains(&port)
    }

    /// `full` is `NAMESPACE/NAME`.
    pub fn admits_service(&self, full: Option<&str>) -> bool {
        let Some(wanted) = &self.service else {
            return true;
        };
        let Some((namespace, name)) = full.and_then(|it| it.split_once('/')) else {
            return false;
        };
        [
            name,
            &format!("{namespace}/{name}"),
            &format!("{name}.{namespace}"),
        ]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(wanted))
    }

    pub(super) fn admits(&self, event: &Event) -> bool {
        let it = &event.connection;
        let path = event.request.as_ref().and_then(|it| it.path.as_ref());
        let endpoint = event
            .request
            .as_ref()
            .and_then(|it| it.endpoint)
            .map(|it| it.ip());
        self.admits_port(it.destination.port())
            && self.admits_service(it.service.as_deref())
            && self
                .direction
                .is_none_or(|wanted| wanted.as_str() == it.direction)
            && self.peer.is_none_or(|ip| {
                ip == it.client.ip() || ip == it.destination.ip() || Some(ip) == endpoint
            })
            && (self.observed.is_empty()
                || self
                    .observed
                    .iter()
                    .any(|name| Some(name.as_str()) == it.observed.as_deref()))
            && self
                .path
                .as_ref()
                .is_none_or(|prefix| path.is_some_and(|it| it.starts_with(prefix)))
            && (!self.problems || event.is_problem())
    }
}

impl Event {
    fn is_problem(&self) -> bool {
        let it = &self.connection;
        let is_broken = it
            .close_cause
            .as_deref()
            .is_some_and(|it| !["fin", "drained"].contains(&it));
        let is = |admittance: Admittance| it.access.as_deref() == Some(admittance.as_str());
        match &self.request {
            Some(request) => {
                let is_denied = request.status == Some(403) && is(Admittance::Denied);
                request.status.is_none_or(|it| it >= 500)
                    || request.grpc_status > Some(0)
                    || is_denied
            }
            // A connection that was open before the tap shows only as that, and one in its history
            // only as closed.
            None if is(Admittance::WouldDeny) && self.event != "seen" && self.event != "peer" => {
                true
            }
            None => self.event != "open" && (it.mismatch || it.fault.is_some() || is_broken),
        }
    }

    pub fn write(&self, out: &mut impl Write, columns: &mut Columns<9>) -> io::Result<()> {
        let it = &self.connection;
        let style = match self.is_problem() {
            true if it.mismatch => RED,
            true => YELLOW,
            false => PLAIN,
        };
        let cells = [
            self.time.get(11..23).unwrap_or_default().to_owned(),
            it.id.to_string(),
            self.event.clone(),
            it.direction.clone(),
            it.destination.to_string(),
            or_dash(it.declared.as_ref()),
            or_dash(it.observed.as_ref()),
            it.handling.clone(),
            self.what(),
        ];
        columns.write(out, style, &cells)?;
        let mut notes = it
            .notes
            .iter()
            .filter(|_| self.event == "close" || self.event == "audit");
        notes.try_for_each(|note| writeln!(out, "  {}", printable(note)))
    }

    fn what(&self) -> String {
        let it = &self.connection;
        let detail = it
            .detail
            .as_ref()
            .and_then(|it| Detail::deserialize(it).ok())
            .map(|it| it.to_string());
        let mismatch = it.mismatch.then(|| "MISMATCH".to_owned());
        let peer = protection(&it.peer_identity, &it.plaintext_reason);
        let parts = match (&*self.event, &self.request, &self.bytes) {
            (_, Some(request), _) => {
                let [method, path] =
                    [&request.method, &request.path].map(|it| or_dash(it.as_ref()));
                let status = request
                    .status
                    .map_or("no response".to_owned(), |it| it.to_string());
                let grpc = request.grpc_status.map(|it| format!("grpc-status {it}"));
                let endpoint = request.endpoint.map(|it| format!("to {it}"));
                vec![
                    Some(format!("{method} {path} {status}")),
                    grpc,
                    Some(time(request.seconds)),
                    endpoint,
                ]
            }
            (_, _, Some(bytes)) => {
                vec![Some(format!(
                    "{}: \"{}\"",
                    bytes.from,
                    bytes.hex.escape_ascii()
                ))]
            }
            ("open", ..) => {
                let service = it.service.as_ref().map(|it| format!("Service {it}"));
                vec![
                    Some(format!("from {}", it.client)),
                    service,
                    Some(it.reason.clone()),
                    peer,
                ]
            }
            ("close", ..) => {
                let [by, cause] = [&it.closed_by, &it.close_cause].map(|it| or_dash(it.as_ref()));
                let Sides { client, server } = it.bytes_from;
                let bytes = format!("{client} B from {}, {server} B back", it.client);
                vec![
                    Some(format!("{cause} by {by}")),
                    Some(bytes),
                    Some(time(it.duration_seconds)),
                    detail,
                    peer,
                ]
            }
            ("audit", ..) => vec![Some(format!("from {}", it.client)), peer],
            ("peer", ..) => vec![
                self.peer
                    .as_ref()
                    .and_then(|it| protection(&it.identity, &it.plaintext_reason)),
            ],
            _ => vec![mismatch, detail],
        };
        let access = it
            .access
            .clone()
            .filter(|access| access != Admittance::Allowed.as_str());
        let access =
            access.filter(|_| it.close_cause.as_deref() != Some(CloseCause::AccessDenied.as_str()));
        parts
            .into_iter()
            .chain([access])
            .flatten()
            .collect::<Vec<_>>()
            .join(", ")
    }
}

fn protection(identity: &Option<String>, plaintext: &Option<String>) -> Option<String> {
    let plaintext = plaintext.as_ref().map(|why| format!("plaintext ({why})"));
    identity
        .as_ref()
        .map(|it| format!("mTLS with {it}"))
        .or(plaintext)
}

fn time(seconds: f64) -> String {
    if seconds < 1. {
        format!("{:.1} ms", seconds * 1000.)
    } else {
        format!("{seconds:.1} s")
    }
}
