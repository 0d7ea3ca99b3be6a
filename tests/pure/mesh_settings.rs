//! A pod's mesh settings come from what cannot be edited while it runs.

use portwise::{
    catalog::MeshSettings,
    config::sidecar_spec::{RedirectArgs, SidecarSpec},
    inject::{self, InjectorConfig},
    model::{MeshMode, ProtocolFeature},
};
use serde_json::{Value, json};

const CA: &str = "portwise.io/controller-ca";

fn config() -> InjectorConfig {
    InjectorConfig {
        image: "portwise:1".into(),
        image_pull_policy: None,
        controller: "controller:8443".parse().unwrap(),
        defaults: Vec::new(),
        has_mesh: true,
    }
}

fn injected(annotations: Value, ca: Option<&str>) -> Value {
    let mut pod = json!({"metadata": {"annotations": annotations}, "spec": {"containers": [{"name": "app"}]}});
    inject::add(&mut pod, &config(), ca).unwrap();
    pod
}

fn read(pod: &Value) -> MeshSettings {
    MeshSettings::read(&pod.clone().into()).unwrap()
}

#[test]
fn no_edit_of_an_annotation_changes_them() {
    let annotations =
        json!({"portwise.io/skip-inbound-ports": "22, 90-99", "portwise.io/protocols": "80=http"});
    let mut pod = injected(annotations, Some("ca"));
    let before = read(&pod);
    assert!(before.takes_tunnels());
    assert_eq!(before.mode, MeshMode::Permissive);
    assert_eq!(before.skipped_inbound, [22..=22, 90..=99]);
    assert!(before.overrides.contains_key(&80));

    pod["metadata"]["annotations"][CA].take();
    pod["metadata"]["annotations"]["portwise.io/mtls"] = "off".into();
    pod["metadata"]["annotations"]["portwise.io/skip-inbound-ports"] = "80".into();
    assert_eq!(read(&pod), before);
}

#[test]
fn a_permissive_pod_with_no_ca_takes_no_tunnels() {
    for ca in [None, Some("ca")] {
        let pod = injected(json!({}), ca);
        assert_eq!(read(&pod).takes_tunnels(), ca.is_some());
    }
}

#[test]
fn a_report_counts_only_while_the_proxy_runs_the_image_that_made_it() {
    let mut pod = injected(json!({}), Some("ca"));
    let is_capable = |pod: &Value| {
        read(pod)
            .capabilities
            .has_protocol(ProtocolFeature::TypedAnswers)
    };
    assert!(!is_capable(&pod));
    let report = json!({"version": 1, "capabilities": ["typed-answers"]}).to_string();
    pod["status"]["initContainerStatuses"] = json!([
        {"name": "portwise-redirect", "imageID": "new", "state": {"terminated": {"message": report}}},
        {"name": "portwise-proxy", "imageID": "new"},
    ]);
    assert!(is_capable(&pod));
    for edited in [
        "/spec/initContainers/1/image",
        "/status/initContainerStatuses/1/imageID",
    ] {
        let mut pod = pod.clone();
        *pod.pointer_mut(edited).unwrap() = "old".into();
        assert!(!is_capable(&pod), "{edited}");
    }
}

/// Sidecars, controllers and CNI agents of other releases read exactly these texts.
#[test]
fn a_spec_is_written_in_one_fixed_form_and_read_back_whole() {
    let mut pod = injected(
        json!({
            "portwise.io/protocols": "81=tcp,80=http",
            "portwise.io/on-mismatch": "passthrough",
            "portwise.io/mtls": "strict",
            "portwise.io/plaintext-ports": "90-99,22",
            "portwise.io/ports": "443,accept-proxy,to=80",
            "portwise.io/skip-inbound-ports": "23",
            "portwise.io/skip-outbound-ports": "25,26",
            "portwise.io/skip-inbound-cidrs": "10.0.0.0/8",
            "portwise.io/skip-outbound-cidrs": "fd00::/8",
            "portwise.io/source-address": "pod",
            "portwise.io/redirect": "cni",
            "portwise.io/log-level": "warn",
            "portwise.io/log-format": "json",
            "portwise.io/access-log": "true",
            "portwise.io/workers": "2",
        }),
        None,
    );
    let check = json!({"httpGet": {"port": 80, "path": "/$(A)"}});
    pod["spec"]["containers"][0]["livenessProbe"] = check;
    inject::add(&mut pod, &config(), Some("ca")).unwrap();
    let [redirect, proxy] = [0, 1].map(|position| &pod["spec"]["initContainers"][position]);
    assert_eq!(
        redirect["args"],
        json!([
            "redirect",
            "--mesh-port=4144",
            "--skip-inbound-ports=23",
            "--skip-outbound-ports=25,26",
            "--skip-inbound-cidrs=10.0.0.0/8",
            "--skip-outbound-cidrs=fd00::/8",
            "--wait",
        ])
    );
    assert_eq!(
        proxy["args"],
        json!([
            "run",
            "--inbound",
            "--outbound",
            "--health",
            "--admin=4191",
            "--controller=controller:8443",
            "--pod-ips=$(POD_IPS)",
            "--drain=5s",
            "--protocol=80=http1",
            "--protocol=81=opaque",
            "--on-mismatch=passthrough",
            "--mtls=strict",
            "--plaintext-ports=90-99,22",
            "--inbound-port=443,to=80,accept-proxy=true",
            "--log-level=warn",
            "--log-format=json",
            "--access-log",
            "--workers=2",
            r#"--probe={"name":"app/livenessProbe","port":80,"timeoutSeconds":1,"type":"http","https":false,"path":"/$$(A)","headers":[]}"#,
        ])
    );
    let variable = r#"{"version":1,"hasControllerCa":true,"sourceAddress":"pod","meshPort":"open","needsKnock":true}"#;
    assert_eq!(redirect["env"][0]["value"], variable);
    assert_eq!(proxy["env"][1]["value"], variable);

    let spec = SidecarSpec::read(&pod.clone().into()).unwrap();
    assert_eq!(redirect["args"], json!(spec.redirect.write()));
    assert_eq!(proxy["args"], json!(spec.proxy.write()));
    assert_eq!(spec.env.unwrap().write(), variable);
}

#[test]
fn a_sidecar_that_has_no_command_is_read_and_removed_alike() {
    let with_command = injected(json!({"a": "b"}), Some("ca"));
    let mut pod = with_command.clone();
    let proxy = pod["spec"]["initContainers"][1].as_object_mut().unwrap();
    proxy.shift_remove("command").unwrap();
    assert_eq!(read(&pod), read(&with_command));
    assert_eq!(inject::remove(&mut pod), Ok(true));
    assert_eq!(pod["spec"], json!({"containers": [{"name": "app"}]}));
}

#[test]
fn a_hand_written_sidecar_may_put_a_space_before_each_value() {
    let pod = |redirect: &str, proxy: &str| {
        let words = |line: &str| Value::from_iter(line.split(' '));
        json!({"spec": {"initContainers": [
            {"name": "portwise-redirect", "args": words(redirect)},
            {"name": "portwise-proxy", "args": words(proxy)},
        ]}})
    };
    let joined = read(&pod(
        "redirect --later=1 --skip-inbound-ports=22,$(PORT),90-99",
        "run --inbound --mtls=strict --mesh-port=5000 --protocol=80=http,81=tcp",
    ));
    let spaced = read(&pod(
        "redirect --later 1 --skip-inbound-ports 22,$(PORT),90-99",
        "run --inbound --mtls strict --mesh-port 5000 --protocol 80=http,81=tcp",
    ));
    assert_eq!(joined, spaced);
    assert!(spaced.takes_tunnels());
    assert_eq!(spaced.mode, MeshMode::Strict);
    assert_eq!(spaced.mesh_port, 5000);
    assert_eq!(spaced.skipped_inbound, [22..=22, 90..=99]);
    assert_eq!(spaced.overrides.len(), 2);
}

#[test]
fn a_redirect_argument_that_cannot_be_read_is_named() {
    for (line, cause) in [
        (
            "redirect --later",
            "\"--later\": this release does not know",
        ),
        ("redirect --wait=1", "takes no value"),
        ("redirect --mesh-port --wait", "needs a value"),
        ("redirect --mesh-port=1 --mesh-port=2", "given twice"),
        ("redirect --mesh-port=1 stray", "\"stray\""),
        ("redirect --skip-inbound-ports 22,x", "not a port number"),
    ] {
        let error = RedirectArgs::read(line.split(' ')).error.unwrap();
        assert!(error.to_string().contains(cause), "{line}: {error}");
    }
}
