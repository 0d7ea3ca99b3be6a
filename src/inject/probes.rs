//! Points a pod's probes and hooks at the sidecar, which runs them from inside the pod, and points
//! them back again.

use serde_json::{Map, Value, json};

use super::{annotations::PodSettings, json};
use crate::core::{
    config::probe::{Action, Probe, ROUTE},
    model::{MeshMode, is_port_in, parse_port, sidecar},
};

const PROBES: [&str; 3] = ["startupProbe", "livenessProbe", "readinessProbe"];
const HOOKS: [&str; 2] = ["postStart", "preStop"];
/// The timeout of a hook, which has none of its own.
const HOOK_SECONDS: u32 = 24 * 60 * 60;
/// The kubelet's timeout for a probe that names none.
const DEFAULT_PROBE_SECONDS: u32 = 1;
const STRICT_REFUSAL: &str =
    "strict mutual TLS refuses unless its port is in portwise.io/plaintext-ports";

/// Where the injected pod goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// One pod is on its way into the cluster, so it can hold a secret of its own.
    ApiServer,
    /// A file may be shared, and must come out the same each time.
    File,
}

/// What [`rewrite`] has done.
#[derive(Default)]
pub struct Rewritten {
    /// The probes and hooks that the sidecar is to run.
    pub probes: Vec<Probe>,
    /// The handlers that were replaced, by the names of those probes.
    pub originals: Map<String, Value>,
    pub warnings: Vec<String>,
}

/// Why a probe or a hook cannot be rewritten or restored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    #[error("{name}: {cause}")]
    MalformedHeaders { name: String, cause: String },
    #[error("no random bytes: {0}")]
    NoRandomBytes(getrandom::Error),
    #[error(
        "{name} points at the sidecar, but annotation {} does not say what it was; a copy of a pod must keep its annotations",
        sidecar::RECEIPT
    )]
    NoOriginal { name: String },
}

/// A container's probe or lifecycle hook, in the pod's JSON.
struct Check<'a> {
    /// `CONTAINER/KIND`.
    name: String,
    is_hook: bool,
    fields: &'a mut Map<String, Value>,
    container_ports: &'a Value,
}

/// The handlers that make a network call, and so would meet the redirect.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HandlerKind {
    HttpGet,
    TcpSocket,
    Grpc,
}

/// Points every probe and hook that the sidecar should run at the sidecar's health port.
pub fn rewrite(
    spec: &mut Value,
    settings: &PodSettings,
    destination: Destination,
) -> Result<Rewritten, ProbeError> {
    let mut rewritten = Rewritten::default();
    for_each_check(spec, |check| rewritten.add(check, settings, destination))?;
    Ok(rewritten)
}

/// Undoes [`rewrite`]. A probe that has been edited since stays as it is now.
pub fn restore(spec: &mut Value, originals: &Map<String, Value>) -> Result<(), ProbeError> {
    for_each_check(spec, |check| {
        let Some(name) = check.name_in_sidecar() else {
            return Ok(());
        };
        let original = originals.get(name).unwrap_or(&Value::Null);
        let Some((key, handler)) = json::entries(original).next() else {
            return Err(ProbeError::NoOriginal { name: check.name });
        };
        replace_entry(check.fields, "httpGet", key, handler.clone());
        Ok(())
    })
}

impl Rewritten {
    /// Rewrites one probe or hook, unless it is better left to the kubelet.
    fn add(
        &mut self,
        check: Check,
        settings: &PodSettings,
        destination: Destination,
    ) -> Result<(), ProbeError> {
        let Some((kind, handler)) = check.handler() else {
            return Ok(());
        };
        let Some(port) = redirected_port(handler, check.container_ports, settings) else {
            return Ok(());
        };
        let is_refused = settings.proxy.mtls == MeshMode::Strict
            && !is_port_in(&settings.proxy.plaintext_ports, port);
        // A policy or strict mode can come to any pod while it runs, so the webhook rewrites every
        // hook. A file cannot keep a hook's secret, so there a hook gets a warning at most.
        let hook_matters = is_refused || destination == Destination::ApiServer;
        if check.is_hook && (kind != HandlerKind::HttpGet || !hook_matters) {
            return Ok(());
        }
        let mut name = check.name.clone();
        if let Some(field) = unknown_field(kind, handler) {
            let mut warning = format!(
                "{name} has {field:?}, which this release does not know, so it stays a call from the kubelet"
            );
            if is_refused {
                warning += &format!(", which {STRICT_REFUSAL}");
            }
            self.warnings.push(warning);
            return Ok(());
        }
        if check.is_hook && destination == Destination::File {
            let warning = format!("{name} is an httpGet hook, which {STRICT_REFUSAL}");
            self.warnings.push(warning);
            return Ok(());
        }

        let action = action(kind, handler).map_err(|error| ProbeError::MalformedHeaders {
            name: name.clone(),
            cause: error.to_string(),
        })?;
        let timeout_seconds = check.timeout_seconds();
        if check.is_hook {
            name = format!("{name}/{}", hook_secret()?);
        }
        let original = replace_entry(check.fields, kind.key(), "httpGet", sidecar_handler(&name));
        self.originals
            .insert(name.clone(), json!({kind.key(): original}));
        self.probes.push(Probe {
            name,
            port,
            timeout_seconds,
            action,
        });
        Ok(())
    }
}

impl Check<'_> {
    fn handler(&self) -> Option<(HandlerKind, &Value)> {
        for kind in HandlerKind::ALL {
            if let Some(handler @ Value::Object(_)) = self.fields.get(kind.key()) {
                return Some((kind, handler));
            }
        }
        None
    }

    fn timeout_seconds(&self) -> u32 {
        if self.is_hook {
            return HOOK_SECONDS;
        }
        if let Some(seconds) = self.fields.get("timeoutSeconds").and_then(Value::as_u64)
            && let Ok(seconds) = u32::try_from(seconds)
        {
            return seconds;
        }
        DEFAULT_PROBE_SECONDS
    }

    /// The name under which the sidecar runs this check, if it does. That name has the container's
    /// name as it was at the injection.
    fn name_in_sidecar(&self) -> Option<&str> {
        let handler = self.fields.get("httpGet")?;
        if handler["port"] != sidecar::HEALTH_PORT {
            return None;
        }
        handler["path"].as_str()?.strip_prefix(ROUTE)
    }
}

impl HandlerKind {
    const ALL: [Self; 3] = [Self::HttpGet, Self::TcpSocket, Self::Grpc];

    fn key(self) -> &'static str {
        match self {
            Self::HttpGet => "httpGet",
            Self::TcpSocket => "tcpSocket",
            Self::Grpc => "grpc",
        }
    }

    /// The handler's fields that the sidecar obeys.
    fn known_fields(self) -> &'static [&'static str] {
        match self {
            Self::HttpGet => &["host", "port", "path", "scheme", "httpHeaders"],
            Self::TcpSocket => &["host", "port"],
            Self::Grpc => &["port", "service"],
        }
    }
}

/// Calls `visit` with each probe and hook of each container.
fn for_each_check(
    spec: &mut Value,
    mut visit: impl FnMut(Check) -> Result<(), ProbeError>,
) -> Result<(), ProbeError> {
    for container in json::containers_mut(spec) {
        let container_name = json::scalar(&container["name"]).unwrap_or_default();
        let container_ports = &container["ports"].clone();
        for kind in PROBES.into_iter().chain(HOOKS) {
            let is_hook = HOOKS.contains(&kind);
            let parent = if is_hook {
                container.get_mut("lifecycle")
            } else {
                Some(&mut *container)
            };
            if let Some(parent) = parent
                && let Some(Value::Object(fields)) = parent.get_mut(kind)
            {
                visit(Check {
                    name: format!("{container_name}/{kind}"),
                    is_hook,
                    fields,
                    container_ports,
                })?;
            }
        }
    }
    Ok(())
}

/// The port that a handler calls. `None` for a call to another host or to a skipped port, which
/// never meets the redirect.
fn redirected_port(
    handler: &Value,
    container_ports: &Value,
    settings: &PodSettings,
) -> Option<u16> {
    let host = handler["host"].as_str().unwrap_or_default();
    let port = resolve_port(&handler["port"], container_ports)?;
    if !host.is_empty() || is_port_in(&settings.redirect.skip_inbound_ports, port) {
        return None;
    }
    Some(port)
}

/// Turns a handler's port, which may be a name, into a number. `None` for a name that the container
/// lacks, which the kubelet then reports as it always does.
fn resolve_port(port: &Value, container_ports: &Value) -> Option<u16> {
    let mut declared = json::items(container_ports).iter();
    let number = match declared.find(|entry| port.is_string() && entry["name"] == *port) {
        Some(entry) => &entry["containerPort"],
        None => port,
    };
    parse_port(&json::scalar(number)?).ok()
}

/// A field, or a scheme, that a later Kubernetes has added.
fn unknown_field(kind: HandlerKind, handler: &Value) -> Option<&str> {
    for (key, value) in json::entries(handler) {
        if !value.is_null() && !kind.known_fields().contains(&key.as_str()) {
            return Some(key);
        }
    }
    let scheme = handler["scheme"].as_str()?;
    match &*scheme.to_ascii_lowercase() {
        "" | "http" | "https" => None,
        _ => Some(scheme),
    }
}

fn action(kind: HandlerKind, handler: &Value) -> Result<Action, serde_json::Error> {
    let text = |key: &str| handler[key].as_str().unwrap_or_default().to_owned();
    match kind {
        HandlerKind::HttpGet => {
            let headers: Option<_> = serde_json::from_value(handler["httpHeaders"].clone())?;
            Ok(Action::Http {
                https: text("scheme").eq_ignore_ascii_case("HTTPS"),
                path: text("path"),
                headers: headers.unwrap_or_default(),
            })
        }
        HandlerKind::Grpc => Ok(Action::Grpc {
            service: text("service"),
        }),
        HandlerKind::TcpSocket => Ok(Action::Tcp),
    }
}

/// Makes the secret end of a hook's route. Any pod can call the health port, and a hook may stop
/// the application.
fn hook_secret() -> Result<String, ProbeError> {
    let mut bytes = [0; 16];
    getrandom::getrandom(&mut bytes).map_err(ProbeError::NoRandomBytes)?;
    Ok(hex::encode(bytes))
}

/// The handler by which the kubelet asks the sidecar to run the check `name`.
fn sidecar_handler(name: &str) -> Value {
    json!({"path": format!("{ROUTE}{name}"), "port": sidecar::HEALTH_PORT, "scheme": "HTTP"})
}

/// Puts a new entry in an old one's position, and returns the old one's value.
fn replace_entry(
    map: &mut Map<String, Value>,
    old_key: &str,
    new_key: &str,
    value: Value,
) -> Option<Value> {
    let position = map.keys().position(|key| key == old_key)?;
    let old_value = map.shift_remove(old_key);
    map.shift_remove(new_key);
    map.shift_insert(position.min(map.len()), new_key.to_owned(), value);
    old_value
}
