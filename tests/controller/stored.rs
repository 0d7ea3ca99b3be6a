//! Opens every form that a release has stored. `tests/data/README.md` says how each was made.
//!
//! The certificates in them expire, so nothing here depends on one being valid.

use std::{fs, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine};
use portwise::{
    access::{PolicyMode, Source},
    catalog::{MeshSettings, Object, manifest},
    model::{Limits, MeshMode, PortRef, sidecar},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    ApiServer, Controller, KEYRING, MESH_SECRET, SERVING_SECRET, Sidecar, TOKEN,
    client::{connect, next_of},
    protocol::{POD_IPS, assert_has_recorded_routes},
};
use crate::harness::{BINARY, closed_port};

const FOLDER: &str = "tests/data/stored";

fn stored(name: &str) -> Value {
    let text = fs::read_to_string(format!("{FOLDER}/{name}.json")).unwrap();
    serde_json::from_str(&text).unwrap()
}

fn field(secret: &Value, key: &str) -> String {
    let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap());
    String::from_utf8(bytes.unwrap()).unwrap()
}

/// Starts a controller on some of a release's Secrets, and checks that it keeps that release's CAs.
fn assert_cas_are_kept(release: &str, secrets: &[&str]) {
    let api = ApiServer::start([]);
    for name in secrets {
        api.put_secret(stored(&format!("{release}/{name}")));
    }
    let controller = Controller::ready(&api);
    let serving = stored(&format!("{release}/{SERVING_SECRET}"));
    let mesh = stored(&format!("{release}/{MESH_SECRET}"));
    assert!(api.secret(SERVING_SECRET, "ca.key") == field(&serving, "ca.key"));
    assert!(api.secret(MESH_SECRET, "ca.key") == field(&mesh, "ca.key"));
    assert!(!api.secret(KEYRING, "written-by").is_empty());

    // A sidecar that has only the stored root reaches the controller, and gets a certificate.
    let sidecar = super::start_sidecar(
        controller.address,
        &field(&serving, "ca.crt"),
        &["--mtls=strict", "--mesh-port=0"],
    );
    sidecar.logged("certificate signed");
    let trust = next_of(&mut connect(&controller, TOKEN).unwrap(), "trust").unwrap();
    let mesh_roots = trust["mesh"].as_str().unwrap();
    assert!(mesh_roots.contains(api.secret(MESH_SECRET, "ca.crt").trim()));
    assert_eq!(
        controller
            .process
            .metric("controller_certificate_errors_total", ""),
        0.
    );
}

#[test]
fn secrets_that_name_no_writer_keep_their_cas() {
    assert_cas_are_kept("8251254", &[SERVING_SECRET, MESH_SECRET]);
}

#[test]
fn secrets_with_a_keyring_keep_their_cas() {
    assert_cas_are_kept("1b848d4", &[SERVING_SECRET, MESH_SECRET, KEYRING]);
}

#[test]
fn a_keyring_alone_brings_both_cas_back() {
    assert_cas_are_kept("1b848d4", &[KEYRING]);
}

#[test]
fn each_release_s_receipt_undoes_its_injection() {
    let original = stored("pod");
    for release in ["8251254", "1b848d4"] {
        let output = Command::new(BINARY)
            .args([
                "inject",
                "--remove",
                &format!("{FOLDER}/{release}/pod.json"),
            ])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let restored: Value = serde_saphyr::from_slice(&output.stdout).unwrap();
        assert_eq!(restored["spec"], original["spec"], "{release}");
        assert_eq!(
            restored["metadata"]["labels"],
            original["metadata"]["labels"]
        );
        assert_eq!(
            restored["metadata"]["annotations"].get(sidecar::RECEIPT),
            None
        );
    }
}

#[test]
fn a_pod_s_settings_open_whole() {
    let pod = stored("1b848d4/pod");
    let variable = &pod["spec"]["initContainers"][1]["env"][1];
    assert_eq!(variable["name"], "PORTWISE_SETTINGS");
    let text = variable["value"].as_str().unwrap();
    let settings: portwise::config::sidecar_spec::EnvSettings = serde_json::from_str(text).unwrap();
    let expected = json!({
        "version": 1,
        "hasControllerCa": true,
        "sourceAddress": "pod",
        "meshPort": "closed",
        "isGuarded": true,
        "defaultMode": "permissive",
    });
    assert_eq!(json!(settings), expected);

    let settings = MeshSettings::read(&pod.into()).unwrap();
    assert_eq!(settings.mode, MeshMode::Strict);
    assert_eq!(settings.default_mode, Some(MeshMode::Permissive));
    assert!(settings.is_guarded && settings.takes_tunnels());
}

#[test]
fn a_sidecar_with_no_controller_serves_from_a_stored_state() {
    let folder = TempDir::new().unwrap();
    fs::copy(
        format!("{FOLDER}/1b848d4/state.json"),
        folder.path().join("state.json"),
    )
    .unwrap();
    let state = format!("--state={}", folder.path().display());
    let (_reserved, nowhere) = closed_port();
    let sidecar = Sidecar {
        settings: Some(
            r#"{"version":1,"hasControllerCa":true,"isGuarded":true,"defaultMode":"permissive"}"#,
        ),
        flags: &[POD_IPS, "--mtls=permissive", "--mesh-port=0", &state],
    }
    .start(
        nowhere,
        &field(&stored("1b848d4/portwise-certificate"), "ca.crt"),
    );
    assert_eq!(sidecar.logged("restored what was known")["answers"], 5);
    assert_eq!(sidecar.logged("AccessPolicies have changed")["count"], 1);
    assert_eq!(sidecar.metric("mtls_mode", "strict"), 1.);
    assert_has_recorded_routes(&sidecar);
}

#[test]
fn an_access_policy_opens_whole() {
    let text = stored("1b848d4/accesspolicy").to_string();
    let read = manifest::parse(text.as_bytes(), &Limits::default()).unwrap();
    let [Object::Policy(policy)] = &read.objects[..] else {
        panic!("not one policy")
    };
    assert_eq!(policy.flaw, None);
    assert_eq!(policy.name.to_string(), "shop/web");
    assert_eq!(policy.mode, PolicyMode::Enforce);
    let selects = |labels: Value| policy.selects(&serde_json::from_value(labels).unwrap());
    assert!(selects(json!({"app": "web"})));
    assert!(!selects(json!({"app": "web", "tier": "test"})));
    assert!(!selects(json!({"app": "db"})));

    let [accounts, others] = &policy.rules[..] else {
        panic!("not two rules")
    };
    let names: Vec<_> = accounts.from.iter().map(Source::to_string).collect();
    assert_eq!(names, ["shop/client", "batch/report"]);
    assert_eq!(
        accounts.ports,
        Some(vec![PortRef::Name("http".into()), PortRef::Number(9092)])
    );
    assert_eq!(
        others.from,
        [
            Source::Namespace("ops".into()),
            Source::Cidr("192.0.2.0/24".parse().unwrap())
        ]
    );
    assert_eq!(others.ports, None);
}
