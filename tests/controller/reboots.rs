//! What a pod has become while it ran: the controller records it, and a new sidecar obeys it.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    ApiServer, Controller,
    api_server::{Call, Fault, TOKEN},
    await_ready, installed_with,
    sidecar::pod,
};
use crate::harness::{BINARY, Proxy, eventually};

const ANNOTATION: &str = "state.portwise.io/guards";
const FOLLOWING: &str = r#"{"version":1,"hasControllerCa":true,"defaultMode":"permissive"}"#;
const GUARDED: &str = r#"{"isGuarded":true,"isStrict":false,"version":1}"#;
const STRICT: &str = r#"{"isGuarded":false,"isStrict":true,"version":1}"#;

/// A permissive pod that follows its namespace, and has this in its annotation.
fn injected_pod(name: &str, recorded: Option<&str>) -> Value {
    let mut pod = pod(name, 4144);
    pod["metadata"]["uid"] = format!("{name}-uid").into();
    pod["metadata"]["labels"] = json!({"app": name});
    pod["metadata"]["annotations"] = json!({ANNOTATION: recorded});
    let proxy = &mut pod["spec"]["initContainers"][1];
    proxy["args"] = json!(["--mtls=permissive"]);
    proxy["env"] = json!([{"name": "PORTWISE_SETTINGS", "value": FOLLOWING}]);
    let source = json!({"downwardAPI": {"items": [{"path": "guards.json"}]}});
    pod["spec"]["volumes"] = json!([{"projected": {"sources": [source]}}]);
    pod
}

fn policy(app: &str, mode: &str) -> Value {
    let spec = json!({"podSelector": {"matchLabels": {"app": app}}, "mode": mode});
    json!({"kind": "AccessPolicy", "metadata": {"name": app, "namespace": "shop"}, "spec": spec})
}

fn namespace(mode: &str) -> Value {
    json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": {"portwise.io/mtls": mode}}})
}

fn is_pod_patch(call: &Call) -> bool {
    call.method == "PATCH" && call.parent == "pods"
}

/// Waits for the patch with this number, from 0, and returns its pod and its annotation's value.
fn await_patch(api: &ApiServer, number: usize) -> (String, Value) {
    let call = eventually("a patch", || api.calls(is_pod_patch).get(number).cloned());
    let metadata = &call.body["metadata"];
    assert_eq!(metadata["uid"], format!("{}-uid", call.leaf));
    let value = match metadata["annotations"][ANNOTATION].as_str() {
        Some(text) => serde_json::from_str(text).unwrap(),
        None => Value::Null,
    };
    (call.leaf, value)
}

fn patch(pod: &str, value: &str) -> (String, Value) {
    (pod.to_owned(), serde_json::from_str(value).unwrap())
}

#[test]
fn the_controller_records_a_policy_that_enforces_until_it_is_gone() {
    let mut no_file = injected_pod("no-file", None);
    no_file["spec"]["volumes"] = json!([]);
    let pods = [
        injected_pod("web", None),
        injected_pod("audited", None),
        no_file,
    ];
    let api = installed_with(pods.into_iter().chain([namespace("permissive")]));
    let _controller = Controller::ready(&api);
    api.apply(policy("audited", "Audit"));
    api.apply(policy("no-file", "Enforce"));
    api.apply(policy("web", "Enforce"));
    assert_eq!(await_patch(&api, 0), patch("web", GUARDED));

    api.apply(injected_pod("web", Some(GUARDED)));
    api.apply(policy("web", "Audit"));
    assert_eq!(await_patch(&api, 1), patch("web", "null"));
}

#[test]
fn the_controller_records_strict_mode_and_mends_what_has_failed_or_been_removed() {
    let api = installed_with([injected_pod("web", None), namespace("permissive")]);
    let mut failures = 1;
    api.set_faults(move |call| {
        if !is_pod_patch(call) || failures == 0 {
            return None;
        }
        failures -= 1;
        Some(Fault {
            status: 500,
            retry_after: None,
        })
    });
    let _controller = Controller::ready(&api);
    api.apply(namespace("strict"));
    assert_eq!(
        [0, 1].map(|number| await_patch(&api, number)),
        [0, 1].map(|_| patch("web", STRICT))
    );

    api.apply(injected_pod("web", Some(STRICT)));
    api.apply(injected_pod("web", None));
    assert_eq!(await_patch(&api, 2), patch("web", STRICT));
}

/// Starts the sidecar of a permissive pod whose file of guards has this text.
fn start_sidecar(controller: &Controller, guards: &str, state: &TempDir) -> Proxy {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("ca.crt"), controller.ca()).unwrap();
    fs::write(folder.path().join("token"), TOKEN).unwrap();
    fs::write(folder.path().join("guards.json"), guards).unwrap();
    let mut command = Command::new(BINARY);
    command.args(["run", "--admin=0", "--mtls=permissive", "--mesh-port=0"]);
    command.arg(format!("--controller={}", controller.address));
    command
        .arg("--credentials")
        .arg(folder.path())
        .arg("--state")
        .arg(state.path());
    command.env("PORTWISE_SETTINGS", FOLLOWING);
    Proxy::spawn(command, folder, "admin listening")
}

fn stop(controller: &mut Controller) {
    controller.process.child.kill().unwrap();
    controller.process.child.wait().unwrap();
}

#[test]
fn a_sidecar_with_no_state_and_no_controller_waits_as_its_record_says() {
    let mut controller = Controller::ready(&ApiServer::start([]));
    stop(&mut controller);
    let awaits_policies = "waiting for this pod's AccessPolicies\n";
    for (guards, answer, is_strict) in [
        ("", "ready\n", false),
        (GUARDED, awaits_policies, false),
        (STRICT, "waiting for a certificate\n", true),
        (r#"{"version":2}"#, awaits_policies, true),
        ("damaged", awaits_policies, true),
    ] {
        let sidecar = start_sidecar(&controller, guards, &TempDir::new().unwrap());
        sidecar.logged("cannot reach the controller");
        assert_eq!(sidecar.get("/ready").1, answer, "{guards}");
        assert_eq!(
            sidecar.metric("mtls_mode", "strict") == 1.,
            is_strict,
            "{guards}"
        );
    }
}

#[test]
fn a_record_that_the_kubelet_writes_late_still_counts() {
    let mut controller = Controller::ready(&ApiServer::start([]));
    stop(&mut controller);
    let sidecar = start_sidecar(&controller, "", &TempDir::new().unwrap());
    await_ready(&sidecar);
    fs::write(sidecar.folder.path().join("guards.json"), GUARDED).unwrap();
    sidecar.logged("nobody is admitted until it is known");
    assert_eq!(sidecar.get("/ready").0, 503);
}

#[test]
fn a_record_counts_for_more_than_an_older_state_and_for_less_than_the_controller() {
    let mut controller = Controller::beside([injected_pod("web-0", None), namespace("permissive")]);
    let state = TempDir::new().unwrap();
    let both = r#"{"isGuarded":true,"isStrict":true,"version":1}"#;
    let sidecar = start_sidecar(&controller, both, &state);
    await_ready(&sidecar);
    sidecar.logged("mutual TLS is now permissive");
    sidecar.logged("certificate signed");
    stop(&mut controller);
    sidecar.logged("lost the controller");
    drop(sidecar);

    let restarted = start_sidecar(&controller, both, &state);
    restarted.logged("restored what was known");
    restarted.logged("cannot reach the controller");
    assert_eq!(restarted.get("/ready").0, 503);
    assert_eq!(restarted.metric("mtls_mode", "strict"), 1.);
}
