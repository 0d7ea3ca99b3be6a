//! Reads what a pod asks of the agent.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    core::model::sidecar::REDIRECT_CONTAINER,
    inject::{flags, redirect::Rules},
};

/// A pod that leaves its redirect to the agent.
#[derive(Clone)]
pub struct Claim {
    pub uid: String,
    /// The error says why they cannot be read.
    pub rules: Result<Arc<Rules>, String>,
    /// Whether no init container runs ahead of ours. One that does needs the network as it is,
    /// since there is no proxy yet.
    pub is_first: bool,
    /// The runtime's ID of the container that waits for the rules, while it runs.
    pub waiting_container: Option<String>,
}

/// `None` for a pod that asks for nothing.
pub fn read(pod: &Value) -> Option<Claim> {
    let is_ours = |item: &Value| item["name"] == REDIRECT_CONTAINER;
    let containers = pod["spec"]["initContainers"].as_array()?;
    let place = containers.iter().position(is_ours)?;
    let container = &containers[place];
    if !flags::is_waiting(container) || pod["spec"]["hostNetwork"] == true {
        return None;
    }
    let mut statuses = pod["status"]["initContainerStatuses"]
        .as_array()
        .into_iter()
        .flatten();
    let running = statuses.find(|status| is_ours(status) && status["state"]["running"].is_object());
    let id = running.and_then(|status| status["containerID"].as_str()?.split_once("://"));
    Some(Claim {
        uid: pod["metadata"]["uid"].as_str()?.to_owned(),
        rules: flags::rules_of(container).map(Arc::new),
        is_first: place == 0,
        waiting_container: id.map(|(_runtime, id)| id.to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        core::model::sidecar::SourceAddress,
        inject::{self, Settings},
    };

    fn injected(installer: &str) -> Value {
        let annotations = json!({
            "portwise.io/redirect": installer,
            "portwise.io/source-address": "pod",
            "portwise.io/skip-outbound-ports": "25,9000-9100",
        });
        let metadata = json!({"uid": "u", "annotations": annotations});
        let mut pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "app"}]}});
        let settings = Settings {
            image: "portwise:1".to_owned(),
            image_pull_policy: None,
            controller: "controller:8443".parse().unwrap(),
            defaults: Vec::new(),
            has_mesh: true,
        };
        inject::admit(&mut pod, &settings, "ca").unwrap();
        pod
    }

    #[test]
    fn the_rules_are_those_that_injection_has_asked_for() {
        let claim = read(&injected("cni")).unwrap();
        let rules = claim.rules.unwrap();
        assert_eq!(rules.skip_outbound_ports, [25..=25, 9000..=9100]);
        assert_eq!(rules.source_address, SourceAddress::Pod);
        assert_eq!(rules.mesh_port, Some(4144));
        assert!(claim.is_first && claim.waiting_container.is_none());
        assert!(read(&injected("init")).is_none());
    }

    #[test]
    fn a_pod_on_the_network_of_its_node_gets_no_rules() {
        let mut pod = injected("cni");
        pod["spec"]["hostNetwork"] = true.into();
        assert!(read(&pod).is_none());
    }

    #[test]
    fn what_a_later_release_asks_for_is_not_done_in_part() {
        let mut pod = injected("cni");
        let settings = r#"{"version": 2, "hasControllerCa": true}"#;
        pod["spec"]["initContainers"][0]["env"][0]["value"] = settings.into();
        assert!(
            read(&pod)
                .unwrap()
                .rules
                .err()
                .unwrap()
                .contains("later release")
        );
        pod["spec"]["initContainers"][0]["args"] = json!(["redirect", "--wait", "--new"]);
        assert!(read(&pod).unwrap().rules.err().unwrap().contains("--new"));
    }
}
