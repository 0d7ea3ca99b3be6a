//! Reads what a pod asks of the agent.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    core::{
        config::sidecar_spec::{
            BadArgument, Container, EnvError, EnvSettings, Installer, RedirectArgs,
            RedirectReading, SETTINGS_VARIABLE,
        },
        model::sidecar::REDIRECT_CONTAINER,
        yaml::Node,
    },
    inject::redirect::{Rules, RulesError},
};

/// A pod that leaves its redirect to the agent.
#[derive(Clone)]
pub struct RedirectRequest {
    pub uid: String,
    /// The rules that the pod's spec asks for, or why they must not be installed.
    pub rules: Result<Arc<Rules>, Arc<RequestError>>,
    /// Whether no init container runs ahead of ours. One that does needs the network as it is,
    /// since there is no proxy yet.
    pub is_first: bool,
    /// The runtime's ID of the container that waits for the rules, while it runs.
    pub waiting_container: Option<String>,
}

/// Why the agent cannot tell which rules a pod needs.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("its {SETTINGS_VARIABLE} is of a later release")]
    LaterVersion,
    #[error(transparent)]
    Argument(#[from] BadArgument),
    #[error(transparent)]
    Env(#[from] EnvError),
    #[error(transparent)]
    Rules(#[from] RulesError),
}

/// Reads a pod's request. `None` for a pod that asks for nothing.
pub fn read(pod: &Value) -> Option<RedirectRequest> {
    let containers = pod["spec"]["initContainers"].as_array()?;
    let position = containers.iter().position(is_redirect)?;
    let node = Node::from(containers[position].clone());
    let container = Container::new(&node);
    let reading = RedirectArgs::read(container.args());
    if reading.args.installer != Installer::Cni || pod["spec"]["hostNetwork"] == true {
        return None;
    }
    Some(RedirectRequest {
        uid: pod["metadata"]["uid"].as_str()?.to_owned(),
        rules: rules(reading, container).map(Arc::new).map_err(Arc::new),
        is_first: position == 0,
        waiting_container: running_container_id(pod),
    })
}

/// The rules that a redirect's container asks for. Nothing may be left unread, since a later release
/// may ask for a rule that this one would leave out.
fn rules(reading: RedirectReading, container: Container) -> Result<Rules, RequestError> {
    if let Some(error) = reading.error {
        return Err(error.into());
    }
    let env = container.env_settings()?;
    if let Some(env) = &env
        && env.version > EnvSettings::VERSION
    {
        return Err(RequestError::LaterVersion);
    }
    Ok(Rules::new(reading.args, env.as_ref())?)
}

/// The runtime's ID of the redirect's container, while that runs.
fn running_container_id(pod: &Value) -> Option<String> {
    let mut statuses = pod["status"]["initContainerStatuses"].as_array()?.iter();
    let is_running = |status: &Value| status["state"]["running"].is_object();
    let status = statuses.find(|status| is_redirect(status) && is_running(status))?;
    let (_runtime, id) = status["containerID"].as_str()?.split_once("://")?;
    Some(id.to_owned())
}

/// Whether a container, or a container's status, is the redirect's.
fn is_redirect(item: &Value) -> bool {
    item["name"] == REDIRECT_CONTAINER
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        core::config::sidecar_spec::SourceAddress,
        inject::{self, InjectorConfig},
    };

    fn injected(installer: &str) -> Value {
        let annotations = json!({
            "portwise.io/redirect": installer,
            "portwise.io/source-address": "pod",
            "portwise.io/skip-outbound-ports": "25,9000-9100",
        });
        let metadata = json!({"uid": "u", "annotations": annotations});
        let mut pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "app"}]}});
        let settings = InjectorConfig {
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
        let request = read(&injected("cni")).unwrap();
        let rules = request.rules.unwrap();
        assert_eq!(rules.skip_outbound_ports, [25..=25, 9000..=9100]);
        assert_eq!(rules.source_address, SourceAddress::Pod);
        assert_eq!(rules.mesh_port, Some(4144));
        assert!(request.is_first && request.waiting_container.is_none());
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
        let error = |pod: &Value| read(pod).unwrap().rules.err().unwrap().to_string();
        assert!(error(&pod).contains("later release"));
        pod["spec"]["initContainers"][0]["args"] = json!(["redirect", "--wait", "--new"]);
        assert!(error(&pod).contains("--new"));
    }
}
