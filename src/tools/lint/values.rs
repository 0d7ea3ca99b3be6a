//! What a port's own `appProtocol` gives cause to say.

use super::finding::{Code, Remark};
use crate::{
    core::model::{PortHandling, app_protocol, app_protocol::Doubt},
    tools::meshes::by_number,
};

/// What people write that is no slip of the fingers.
const HABITS: [(&[&str], &str); 4] = [
    (
        &["http1", "http/1", "http/1.0", "http/1.1", "http1.1", "rest"],
        "http",
    ),
    (&["http/2", "http/2.0", "h2"], "kubernetes.io/h2c"),
    (&["websocket", "websockets"], "kubernetes.io/ws"),
    (&["", "ssl", "grpcs", "raw", "http3", "http/3"], "tcp"),
];

/// One TCP port of a Service or slice.
pub struct Subject<'a> {
    pub line: u64,
    pub number: u16,
    /// The port that the pods listen on, if it is known.
    pub target: Option<u16>,
    /// Whether a load balancer may end TLS in front of it.
    pub is_fronted: bool,
    pub value: Option<&'a str>,
    /// How to set the value.
    pub set: &'a dyn Fn(&str) -> String,
}

pub fn check(port: &Subject) -> Option<Remark> {
    let Subject {
        line, number, set, ..
    } = *port;
    let mut numbers = port
        .target
        .into_iter()
        .chain((number != 443 || !port.is_fronted).then_some(number));
    let known = numbers.find_map(|number| Some((number, by_number(number)?.title)));
    let Some(value) = port.value else {
        let message = format!("port {number} has no appProtocol, so each connection is sniffed");
        let fix = match known {
            Some((_, name)) => format!("If it carries {name}: {}", set("tcp")),
            None => "Declare http, kubernetes.io/h2c, kubernetes.io/ws or tcp; `portwise tap --suggest` says which".to_owned(),
        };
        return Some(Code::Undeclared.at(line, message, fix));
    };
    let mend = || match nearest(value) {
        Some(near) if app_protocol::handling_or_opaque(Some(near)).is_http() => {
            format!(
                "Did you mean {near}? Only if it is that, in cleartext: {}",
                set(near)
            )
        }
        Some(near) => format!("Did you mean {near}? Then {}", set(near)),
        None => format!("For opaque bytes with no warning: {}", set("tcp")),
    };
    if !is_qualified_name(value) {
        let message = format!(
            "port {number}: the API server rejects appProtocol {value:?}, which is not a name such as http or example.com/mine"
        );
        return Some(Code::InvalidAppProtocol.at(line, message, mend()));
    }
    let doubtful = |doubt: Doubt| format!("port {number}: {}", doubt.warning(value));
    match (app_protocol::handling(value), known) {
        (Err(doubt @ Doubt::UpperCaseHttp2), _) => {
            let fix = format!(
                "For TLS write https. For cleartext: {}",
                set("kubernetes.io/h2c")
            );
            Some(Code::AmbiguousAppProtocol.at(line, doubtful(doubt), fix))
        }
        (Err(doubt), _) => Some(Code::UnknownAppProtocol.at(line, doubtful(doubt), mend())),
        (Ok(handling), Some((usual, name))) if handling != PortHandling::Opaque => {
            let message = format!(
                "port {number} declares {value:?}, but {usual} is the usual port of {name}, which would be refused as a mismatch"
            );
            Some(Code::HttpOnKnownPort.at(
                line,
                message,
                format!("Unless it does carry HTTP: {}", set("tcp")),
            ))
        }
        (Ok(_), _) => None,
    }
}

fn nearest(value: &str) -> Option<&'static str> {
    let value = value.trim().to_ascii_lowercase();
    // Domains are so long that they would make any two names look alike.
    let name = value
        .split_once('/')
        .filter(|(domain, _)| domain.contains('.'))
        .map_or(&*value, |it| it.1);
    if let Some((_, meant)) = HABITS.iter().find(|(habits, _)| habits.contains(&name)) {
        return Some(meant);
    }
    let known = [
        app_protocol::HTTP1,
        app_protocol::H2C,
        app_protocol::WEBSOCKET,
        app_protocol::OPAQUE,
    ];
    let known = || known.into_iter().flatten().copied();
    // rpc and trpc are not slips for grpc.
    let alike =
        known().filter(|it| !it.contains('/') && it.as_bytes().first() == name.as_bytes().first());
    let near = closest(name, alike)?;
    known()
        .find(|it| it.strip_prefix("kubernetes.io/") == Some(near))
        .or(Some(near))
}

/// The one of `names` that `typed` is a slip for, if any.
pub fn closest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_ascii_lowercase();
    let near = names.filter(|name| name.len().abs_diff(typed.len()) <= 3);
    let distances = near.map(|name| {
        (
            strsim::osa_distance(&typed, &name.to_ascii_lowercase()),
            name,
        )
    });
    distances
        .filter(|(distance, name)| *distance <= (name.len() / 3).min(3))
        .min_by_key(|it| it.0)
        .map(|it| it.1)
}

/// Kubernetes' rule for label keys, which `appProtocol` shares.
fn is_qualified_name(value: &str) -> bool {
    let (prefix, name) = value
        .split_once('/')
        .map_or((None, value), |(a, b)| (Some(a), b));
    let is_end = |c: char| c.is_ascii_alphanumeric();
    prefix.is_none_or(super::schema::is_subdomain)
        && name.len() <= 63
        && name.starts_with(is_end)
        && name.ends_with(is_end)
        && name.chars().all(|c| is_end(c) || "-_.".contains(c))
}
