//! The program that the container runtime calls, after the cluster's own plugin.
//!
//! The plugin changes nothing itself and passes the result on, whatever the agent does.

use std::{
    env,
    fs::File,
    io::{self, Read, Write},
    process::ExitCode,
    sync::mpsc,
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::socket::NewSandbox;
use crate::core::model::sidecar;

/// The plugin's `type` in a network's configuration, which is also the name of its file.
pub const PLUGIN: &str = "portwise-cni";
/// The CNI capability by which a runtime is asked for a pod's annotations.
pub const POD_ANNOTATIONS: &str = "io.kubernetes.cri.pod-annotations";
/// For how long an agent that hangs can hold up a pod's sandbox.
const AGENT_TIMEOUT: Duration = Duration::from_secs(2);
/// A pod's annotations, which come with it, may have 256 KiB.
const MAX_CONFIG_SIZE: u64 = 4 << 20;
const VERSIONS: [&str; 5] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];
/// The error code "failed to decode content" of the CNI specification.
const UNDECODABLE: u32 = 6;

/// The entry point of `portwise-cni`.
pub fn main() -> ExitCode {
    let Ok(command) = env::var("CNI_COMMAND") else {
        let _ = writeln!(
            io::stderr(),
            "This is portwise's CNI plugin, {}. The chart's cni.enabled=true installs it.",
            env!("CARGO_PKG_VERSION")
        );
        return ExitCode::from(2);
    };
    let mut input = Vec::new();
    // What cannot be read is not JSON either.
    let _ = io::stdin().take(MAX_CONFIG_SIZE).read_to_end(&mut input);
    match (&*command, serde_json::from_slice::<Value>(&input)) {
        ("ADD", Ok(config)) => {
            if may_be_injected(&config) {
                notify_agent();
            }
            answer(&previous_result(config), ExitCode::SUCCESS)
        }
        ("ADD", Err(error)) => {
            let message = format!("the configuration is not JSON of at most 4 MiB: {error}");
            answer(
                &json!({"code": UNDECODABLE, "msg": message}),
                ExitCode::FAILURE,
            )
        }
        ("VERSION", config) => answer(&versions(&config.unwrap_or_default()), ExitCode::SUCCESS),
        // The rules go away with the pod's network namespace, so DEL and GC have nothing to do.
        _ => ExitCode::SUCCESS,
    }
}

/// Whether the pod may have a sidecar. Any pod may, if the runtime does not give the annotations.
fn may_be_injected(config: &Value) -> bool {
    match config["runtimeConfig"][POD_ANNOTATIONS].as_object() {
        Some(annotations) => annotations.contains_key(sidecar::RECEIPT),
        None => true,
    }
}

/// Announces the new pod to the agent. An agent that misses this finds the pod by its watch, a moment later.
fn notify_agent() {
    let Some(sandbox) = new_sandbox() else { return };
    let (done, outcome) = mpsc::channel();
    let spawned = thread::Builder::new().spawn(move || done.send(sandbox.announce()));
    if spawned.is_ok() {
        let _ = outcome.recv_timeout(AGENT_TIMEOUT);
    }
}

fn new_sandbox() -> Option<NewSandbox> {
    let arguments = env::var("CNI_ARGS").ok()?;
    let pod_uid = arguments
        .split(';')
        .find_map(|pair| pair.strip_prefix("K8S_POD_UID="))?;
    let netns = File::open(env::var_os("CNI_NETNS")?).ok()?;
    Some(NewSandbox {
        pod_uid: pod_uid.to_owned(),
        netns: netns.into(),
    })
}

/// The result of the plugins before this one, unchanged.
fn previous_result(mut config: Value) -> Value {
    match config.get_mut("prevResult") {
        Some(earlier) => earlier.take(),
        None => json!({"cniVersion": config["cniVersion"]}),
    }
}

/// The answer to `VERSION`. Passing a result on works in any version, so the one that is asked for
/// is always supported.
fn versions(config: &Value) -> Value {
    let mut supported = VERSIONS.to_vec();
    let asked = config["cniVersion"].as_str();
    if let Some(version) = asked
        && !VERSIONS.contains(&version)
    {
        supported.push(version);
    }
    json!({"cniVersion": asked.or(supported.last().copied()), "supportedVersions": supported})
}

fn answer(body: &Value, code: ExitCode) -> ExitCode {
    match writeln!(io::stdout(), "{body}") {
        Ok(()) => code,
        Err(_) => ExitCode::FAILURE,
    }
}
