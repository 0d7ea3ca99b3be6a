//! Points a pod's probes and hooks at the sidecar, which runs them from inside the pod, and back
//! again.

use serde_json::{Map, Value, json};

use super::{
    annotations::Options,
    json::{containers_mut, scalar},
};
use crate::core::{
    config::probe::{Action, Probe, ROUTE},
    model::{MeshMode, parse_port, sidecar},
};

const PROBES: [&str; 3] = ["startupProbe", "livenessProbe", "readinessProbe"];
const HOOKS: [&str; 2] = ["postStart", "preStop"];
/// Each handler, with the fields that the sidecar obeys.
const HANDLERS: [(&str, &[&str]); 3] = [
    (
        "httpGet",
        &["host", "port", "path", "scheme", "httpHeaders"],
    ),
    ("tcpSocket", &["host", "port"]),
    ("grpc", &["port", "service"]),
];
/// A hook has no timeout of its own.
const HOOK_SECONDS: u32 = 24 * 60 * 60;

/// Who will read the pod that is being made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// It is one pod, on its way into the cluster, so it can hold a secret of its own.
    ApiServer,
    /// It is a file, which may be shared, and must come out the same each time.
    Anyone,
}

/// What [`rewrite`] has done.
#[derive(Default)]
pub struct Rewritten {
    /// What the sidecar is to run.
    pub probes: Vec<Probe>,
    /// The handlers that were there, by name.
    pub originals: Map<String, Value>,
    pub warnings: Vec<String>,
}

/// A container's probe or hook.
struct Check<'a> {
    /// `CONTAINER/KIND`.
    name: String,
    is_hook: bool,
    fields: &'a mut Map<String, Value>,
    container_ports: &'a Value,
}

pub fn rewrite(spec: &mut Value, options: &Options, reader: Reader) -> Result<Rewritten, String> {
    let mut done = Rewritten::default();
    each(spec, |check| done.add(check, options, reader))?;
    Ok(done)
}

impl Rewritten {
    fn add(&mut self, check: Check, options: &Options, reader: Reader) -> Result<(), String> {
        let Check {
            mut name,
            is_hook,
            fields,
            container_ports,
        } = check;
        let is_there = |(key, _): &(&str, _)| fields.get(*key).is_some_and(Value::is_object);
        let Some((key, known)) = HANDLERS.into_iter().find(is_there) else {
            return Ok(());
        };
        let handler = &fields[key];
        let Some(port) = redirected_port(handler, container_ports, options) else {
            return Ok(());
        };
        let is_refused = options.mtls == MeshMode::Strict
            && !options
                .plaintext_ports
                .iter()
                .any(|range| range.contains(&port));
        // A policy or strict mode can come to any pod while it runs, but a file cannot keep a secret.
        let is_needed = is_refused || reader == Reader::ApiServer;
        if is_hook && !(is_needed && key == "httpGet") {
            return Ok(());
        }
        let refusal = "strict mutual TLS refuses unless its port is in portwise.io/plaintext-ports";
        if let Some(field) = unknown_field(handler, known) {
            let effect = if is_refused {
                format!(", which {refusal}")
            } else {
                String::new()
            };
            self.warnings.push(format!(
                "{name} has {field:?}, which this release does not know, so it stays a call from the kubelet{effect}"
            ));
            return Ok(());
        }
        if is_hook && reader == Reader::Anyone {
            self.warnings
                .push(format!("{name} is an httpGet hook, which {refusal}"));
            return Ok(());
        }

        let action = action(key, handler).map_err(|error| format!("{name}: {error}"))?;
        let timeout = fields
            .get("timeoutSeconds")
            .and_then(|seconds| seconds.as_u64()?.try_into().ok());
        let timeout_seconds = if is_hook {
            HOOK_SECONDS
        } else {
            timeout.unwrap_or(1)
        };
        if is_hook {
            name = format!("{name}/{}", secret()?);
        }
        let original = swap(fields, key, "httpGet", own_handler(&name));
        self.originals.insert(name.clone(), json!({key: original}));
        self.probes.push(Probe {
            name,
            port,
            timeout_seconds,
            action,
        });
        Ok(())
    }
}

/// A call to another host, or to a port that is skipped, never meets the redirect.
fn redirected_port(handler: &Value, ports: &Value, options: &Options) -> Option<u16> {
    let is_local = handler["host"].as_str().is_none_or(str::is_empty);
    let port = port(&handler["port"], ports).filter(|_| is_local)?;
    options
        .skipped_inbound
        .iter()
        .all(|range| !range.contains(&port))
        .then_some(port)
}

/// A field, or a scheme, that a later Kubernetes has added.
fn unknown_field<'a>(handler: &'a Value, known: &[&str]) -> Option<&'a str> {
    let mut fields = handler.as_object()?.iter();
    let field = fields.find(|(key, value)| !value.is_null() && !known.contains(&key.as_str()));
    let is_known = |scheme: &&str| ["", "http", "https"].contains(&&*scheme.to_ascii_lowercase());
    field.map(|(key, _)| key.as_str()).or(handler["scheme"]
        .as_str()
        .filter(|scheme| !is_known(scheme)))
}

/// Any pod can call the health port, and a hook may stop the application.
fn secret() -> Result<String, String> {
    let mut bytes = [0; 16];
    getrandom::getrandom(&mut bytes).map_err(|error| format!("no random bytes: {error}"))?;
    Ok(hex::encode(bytes))
}

/// A probe that has been edited since it was rewritten stays as it is now.
pub fn restore(spec: &mut Value, originals: &Map<String, Value>) -> Result<(), String> {
    each(
        spec,
        |Check {
             name,
             fields: probe,
             ..
         }| {
            let handler = probe
                .get("httpGet")
                .filter(|handler| handler["port"] == sidecar::HEALTH_PORT);
            // The path has the name that the container had then.
            let Some(was) =
                handler.and_then(|handler| handler["path"].as_str()?.strip_prefix(ROUTE))
            else {
                return Ok(());
            };
            let original = originals
                .get(was)
                .and_then(|original| original.as_object()?.iter().next());
            let (key, handler) = original.ok_or_else(|| {
            format!(
                "{name} points at the sidecar, but annotation {} does not say what it was; a copy of a pod must keep its annotations",
                super::RECEIPT
            )
        })?;
            swap(probe, "httpGet", key, handler.clone());
            Ok(())
        },
    )
}

/// Calls `visit` with each probe and hook.
fn each(
    spec: &mut Value,
    mut visit: impl FnMut(Check) -> Result<(), String>,
) -> Result<(), String> {
    for container in containers_mut(spec) {
        let owner = scalar(&container["name"]).unwrap_or_default();
        let container_ports = &container["ports"].clone();
        for kind in PROBES.into_iter().chain(HOOKS) {
            let is_hook = HOOKS.contains(&kind);
            let parent = if is_hook {
                container.get_mut("lifecycle")
            } else {
                Some(&mut *container)
            };
            if let Some(fields) = parent.and_then(|parent| parent.get_mut(kind)?.as_object_mut()) {
                visit(Check {
                    name: format!("{owner}/{kind}"),
                    is_hook,
                    fields,
                    container_ports,
                })?;
            }
        }
    }
    Ok(())
}

fn own_handler(name: &str) -> Value {
    json!({"path": format!("{ROUTE}{name}"), "port": sidecar::HEALTH_PORT, "scheme": "HTTP"})
}

/// Puts an entry in another's place, and returns that one's value.
fn swap(map: &mut Map<String, Value>, old: &str, new: &str, value: Value) -> Option<Value> {
    let place = map.keys().position(|key| key == old)?;
    let was = map.shift_remove(old);
    map.shift_remove(new);
    map.shift_insert(place.min(map.len()), new.to_owned(), value);
    was
}

/// A name that the container lacks gives none, and the kubelet reports that as it always does.
fn port(port: &Value, ports: &Value) -> Option<u16> {
    let named = ports
        .as_array()
        .into_iter()
        .flatten()
        .find(|entry| port.is_string() && entry["name"] == *port);
    parse_port(&scalar(
        named.map_or(port, |entry| &entry["containerPort"]),
    )?)
    .ok()
}

fn action(key: &str, handler: &Value) -> Result<Action, serde_json::Error> {
    let text = |key: &str| handler[key].as_str().unwrap_or_default().to_owned();
    Ok(match key {
        "httpGet" => Action::Http {
            https: text("scheme").eq_ignore_ascii_case("HTTPS"),
            path: text("path"),
            headers: serde_json::from_value::<Option<_>>(handler["httpHeaders"].clone())?
                .unwrap_or_default(),
        },
        "grpc" => Action::Grpc {
            service: text("service"),
        },
        _ => Action::Tcp,
    })
}
