//! The state of the controller and its CAs, as far as the user may read it.

use std::time::SystemTime;

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::{
    core::catalog::Name,
    io::pki::Validity,
    kube::{Api, ApiError, DAEMON_SETS, DEPLOYMENTS, SECRETS, WEBHOOKS},
    tools::output::tell,
};

const WEBHOOK: &str = "namespace.inject.portwise.io";

pub enum ControlPlane {
    /// The user may not read it.
    Unknown,
    Missing,
    Found(Controller),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Controller {
    pub name: Name,
    pub replicas: u64,
    pub ready_replicas: u64,
    /// `None` where that may not be read.
    pub has_cni: Option<bool>,
    #[serde(serialize_with = "timestamp")]
    pub serving_ca_ends: Option<SystemTime>,
    #[serde(serialize_with = "timestamp")]
    pub mesh_ca_ends: Option<SystemTime>,
}

impl ControlPlane {
    pub async fn read(api: &Api) -> Result<Self, ApiError> {
        match find(api).await {
            Ok(controller) => Ok(controller.map_or(Self::Missing, Self::Found)),
            Err(error) if error.status() == Some(404) => Ok(Self::Missing),
            Err(error) if error.status() == Some(403) => {
                tell(format_args!("the controller is left out: {error}"));
                Ok(Self::Unknown)
            }
            Err(error) => Err(error),
        }
    }

    pub fn controller(&self) -> Option<&Controller> {
        if let Self::Found(controller) = self {
            Some(controller)
        } else {
            None
        }
    }
}

/// The webhook's configuration names its Service, and the chart gives the Deployment that name too.
async fn find(api: &Api) -> Result<Option<Controller>, ApiError> {
    let mut found = None;
    let note = |configuration: Value| {
        let ours = configuration["webhooks"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|webhook| webhook["name"] == WEBHOOK);
        found = found
            .take()
            .or(ours.map(|webhook| webhook["clientConfig"].clone()));
    };
    api.list(&WEBHOOKS.of(None), note).await?;
    let Some(client) = found else { return Ok(None) };
    let text = |key| client["service"][key].as_str().unwrap_or_default();
    let home = Some(text("namespace"));
    let deployment: Value = api.get(&DEPLOYMENTS.of(home), text("name")).await?;
    let arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        .as_array()
        .into_iter()
        .flatten();
    let secret = arguments
        .filter_map(Value::as_str)
        .find_map(|argument| argument.strip_prefix("--mesh-secret="));
    let secret = match secret {
        Some(name) => api
            .get::<Value>(&SECRETS.of(home), name)
            .await
            .unwrap_or_default(),
        None => Value::Null,
    };
    let agents = api
        .get_metadata(&DAEMON_SETS.of(home), &format!("{}-cni", text("name")))
        .await;
    Ok(Some(Controller {
        name: Name {
            name: text("name").into(),
            namespace: text("namespace").into(),
        },
        replicas: deployment["spec"]["replicas"].as_u64().unwrap_or_default(),
        ready_replicas: deployment["status"]["readyReplicas"]
            .as_u64()
            .unwrap_or_default(),
        has_cni: agents.map_or_else(
            |error| (error.status() == Some(404)).then_some(false),
            |_| Some(true),
        ),
        serving_ca_ends: end_of(&client["caBundle"]),
        mesh_ca_ends: end_of(&secret["data"]["tls.crt"]).or(end_of(&secret["data"]["ca.crt"])),
    }))
}

fn end_of(encoded: &Value) -> Option<SystemTime> {
    let pem = String::from_utf8(ByteString::deserialize(encoded).ok()?.0).ok()?;
    Some(Validity::of(&pem).ok()?.until)
}

fn timestamp<S: Serializer>(time: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| humantime::format_rfc3339_seconds(time).to_string())
        .serialize(serializer)
}
