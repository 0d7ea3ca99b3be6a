//! A pod's mesh settings come from what cannot be edited while it runs.

use portwise::{
    catalog::MeshSettings,
    inject::{self, Settings},
    model::{Capability, MeshMode},
};
use serde_json::{Value, json};

const CA: &str = "portwise.io/controller-ca";

fn injected(annotations: Value, ca: Option<&str>) -> Value {
    let settings = Settings {
        image: "portwise:1".into(),
        image_pull_policy: None,
        controller: "controller:8443".parse().unwrap(),
        defaults: Vec::new(),
        has_mesh: true,
    };
    let mut pod = json!({"metadata": {"annotations": annotations}, "spec": {"containers": [{"name": "app"}]}});
    inject::add(&mut pod, &settings, ca).unwrap();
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
fn a_permissive_pod_with_no_ca_takes_no_tunnels_in_either_release() {
    for ca in [None, Some("ca")] {
        let mut pod = injected(json!({}), ca);
        assert_eq!(read(&pod).takes_tunnels(), ca.is_some());
        // The first release has no variable.
        pod["spec"]["initContainers"][1]["env"]
            .as_array_mut()
            .unwrap()
            .pop();
        assert_eq!(read(&pod).takes_tunnels(), ca.is_some());
    }
}

#[test]
fn a_report_counts_only_while_the_proxy_runs_the_image_that_made_it() {
    let mut pod = injected(json!({}), Some("ca"));
    let is_capable = |pod: &Value| read(pod).capabilities.contains(Capability::TypedAnswers);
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
