//! Adds the sidecar to a pod, or takes it out. The webhook and `portwise inject` both call this.
//!
//! A pod is edited as JSON, so that fields which this release does not know are kept.

pub mod annotations;
mod containers;
#[cfg(feature = "full")]
pub mod documents;
pub(crate) mod flags;
pub(crate) mod hazards;
mod json;
pub(crate) mod namespace;
pub(crate) mod nft;
mod probes;
pub(crate) mod redirect;
mod resources;

use annotations::{CA, Key, Options, PREFIX, RECEIPT, SWITCH};
use json::{list_mut, map_mut, prune};
use namespace::Namespace;
use probes::Reader;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::core::{
    access::Labels,
    config::values::{HostPort, mesh_mode},
    model::{MeshMode, sidecar},
    yaml::Node,
};

const RECEIPT_VERSION: u32 = 1;

#[derive(Clone)]
pub struct Settings {
    pub image: String,
    pub image_pull_policy: Option<String>,
    pub controller: HostPort,
    /// Annotations, without their prefix, that count where a pod has none of its own.
    pub defaults: Vec<(String, String)>,
    /// Whether the controller signs certificates.
    pub has_mesh: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Injected { warnings: Vec<String> },
    Skipped(&'static str),
}

/// What [`remove`] needs to know, kept in an annotation.
#[derive(Default, Serialize, Deserialize)]
struct Receipt {
    version: u32,
    /// Whether injection added the label.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    labelled: bool,
    /// The handlers that the probes had, by `CONTAINER/KIND`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    probes: Map<String, Value>,
}

/// Injects a pod or a pod template, afresh if it has a sidecar already.
///
/// Without the controller's `ca`, the pod is labelled so that the webhook will see it and add that.
pub fn add(pod: &mut Value, settings: &Settings, ca: Option<&str>) -> Result<Outcome, String> {
    Injection {
        settings,
        ca,
        namespace: &Namespace::default(),
        reader: Reader::Anyone,
    }
    .apply(pod)
}

/// [`add`], for the webhook, in a namespace that says nothing.
pub fn admit(pod: &mut Value, settings: &Settings, ca: &str) -> Result<Outcome, String> {
    admit_to(&Namespace::default(), pod, settings, ca)
}

/// [`add`], for the webhook.
///
/// The API server calls again once others have had their turn, and a LimitRange or a registry
/// mirror may have changed the two containers by then. So a pod that has `ca` already keeps them,
/// but for their arguments, mounts and settings.
pub(crate) fn admit_to(
    namespace: &Namespace,
    pod: &mut Value,
    settings: &Settings,
    ca: &str,
) -> Result<Outcome, String> {
    let is_complete = pod["metadata"]["annotations"][CA] == ca;
    let ours = json::containers(&pod["spec"]).filter(|container| containers::is_ours(container));
    let earlier: Vec<_> = ours.filter(|_| is_complete).cloned().collect();
    let outcome = Injection {
        settings,
        ca: Some(ca),
        namespace,
        reader: Reader::ApiServer,
    }
    .apply(pod)?;
    for fresh in pod
        .get_mut("spec")
        .into_iter()
        .flat_map(json::containers_mut)
    {
        if let Some(earlier) = earlier
            .iter()
            .find(|earlier| earlier["name"] == fresh["name"])
        {
            containers::keep_edits(fresh, earlier)?;
        }
    }
    Ok(outcome)
}

/// All that decides what a pod is given, besides the pod.
struct Injection<'a> {
    settings: &'a Settings,
    ca: Option<&'a str>,
    namespace: &'a Namespace,
    reader: Reader,
}

impl Injection<'_> {
    fn apply(&self, pod: &mut Value) -> Result<Outcome, String> {
        let skipped = why_not(pod)?;
        let was_labelled = pod["metadata"]["labels"].get(SWITCH).is_some();
        // A pod that is skipped loses it too: a redirect in a hostNetwork pod would take over its node.
        remove(pod)?;
        if let Some(why) = skipped {
            return Ok(Outcome::Skipped(why));
        }
        hazards::refuse_ambient(&pod["metadata"], self.namespace)?;
        let mut warnings = Vec::new();
        let options = self.options(pod, &mut warnings)?;
        warnings.extend(hazards::check(&pod["spec"], &options)?);

        let spec = map_mut(pod, "spec")?;
        let rewritten = probes::rewrite(spec, &options, self.reader)?;
        warnings.extend(rewritten.warnings);

        let metadata = map_mut(pod, "metadata")?;
        let labels = map_mut(metadata, "labels")?;
        // A workload's selector may match the label, so a pod that has it keeps it.
        let labelled = (self.ca.is_none() || was_labelled) && labels.get(SWITCH).is_none();
        if labelled {
            labels[SWITCH] = "enabled".into();
        }
        labels[sidecar::VERSION_LABEL] = containers::version(&self.settings.image).into();
        let labels = Node::from(labels.clone()).strings();
        let receipt = Receipt {
            version: RECEIPT_VERSION,
            labelled,
            probes: rewritten.originals,
        };
        let annotations = map_mut(metadata, "annotations")?;
        annotations[RECEIPT] = serde_json::json!(receipt).to_string().into();
        if let Some(ca) = self.ca {
            annotations[CA] = ca.into();
        }

        let unflagged = sidecar::Settings {
            version: sidecar::Settings::VERSION,
            has_controller_ca: self.ca.is_some(),
            lacks_cluster_dns: hazards::lacks_cluster_dns(&pod["spec"]),
            source_address: options.source_address,
            mesh_port: options.mesh_port.into(),
            is_guarded: self.is_guarded(pod, &labels),
            default_mode: self.default_mode(pod, &options),
        };
        let ours = containers::make(self.settings, &options, &rewritten.probes, &unflagged);
        let spec = map_mut(pod, "spec")?;
        list_mut(spec, "initContainers")?.splice(..0, ours);
        list_mut(spec, "volumes")?.extend(containers::volumes(&options));
        Ok(Outcome::Injected { warnings })
    }

    /// See [`sidecar::Settings::is_guarded`].
    fn is_guarded(&self, pod: &Value, labels: &Labels) -> bool {
        if self.namespace.guards_every_pod && !hazards::lacks_cluster_dns(&pod["spec"]) {
            return true;
        }
        self.namespace
            .policies
            .iter()
            .any(|policy| policy.guards(labels))
    }

    /// See [`sidecar::Settings::default_mode`]. Only the webhook knows the controller's default.
    fn default_mode(&self, pod: &Value, options: &Options) -> Option<MeshMode> {
        let can_follow = self.reader == Reader::ApiServer
            && self.settings.has_mesh
            && hazards::why_no_mesh(&pod["spec"]).is_none();
        if !can_follow || options.has_own_mode || mode_label(pod).is_some() {
            return None;
        }
        let mut defaults = self.settings.defaults.iter();
        let given = defaults.rfind(|(name, _)| name.parse() == Ok(Key::Mtls));
        // An empty value sets the usual default aside.
        Some(given.map_or(MeshMode::Permissive, |(_, mode)| {
            mesh_mode(mode).unwrap_or_default()
        }))
    }

    /// Gathers the pod's settings. Its own come first, then its namespace's, then the controller's.
    fn options(&self, pod: &Value, warnings: &mut Vec<String>) -> Result<Options, String> {
        let Settings {
            has_mesh,
            defaults: of_controller,
            ..
        } = self.settings;
        let metadata = &pod["metadata"];
        let spec = &pod["spec"];
        // Requests that are added under a budget for the whole pod may not fit in it.
        let has_budget = spec["resources"]
            .as_object()
            .is_some_and(|budget| !budget.is_empty());
        let obstacle = hazards::why_no_mesh(spec).filter(|_| *has_mesh);

        let setting = |key: Key, value: &str| (key.to_string(), value.to_owned());
        let mut defaults = Vec::new();
        if !has_budget {
            defaults.extend([
                setting(Key::CpuRequest, "10m"),
                setting(Key::MemoryRequest, "16Mi"),
            ]);
        }
        if *has_mesh && obstacle.is_none() {
            defaults.push(setting(Key::Mtls, "permissive"));
        }
        defaults.extend_from_slice(of_controller);
        let of_namespace = self.namespace.defaults()?;
        defaults.extend(of_namespace.values);
        warnings.extend(of_namespace.warnings);
        defaults.extend(mode_label(pod).map(|mode| setting(Key::Mtls, &mode)));

        let own = metadata["annotations"].as_object().into_iter().flatten();
        let own = own.map(|(name, value)| (name.clone(), json::scalar(value).unwrap_or_default()));
        let mut options = Options::read(own, &defaults)?;
        if !has_budget {
            options.resources.fit(spec, &self.namespace.constraints);
        }
        match (options.mtls, obstacle) {
            (MeshMode::Off, obstacle) => {
                warnings.extend(obstacle.map(|why| format!("mutual TLS is off, since {why}")));
            }
            (mode, Some(why)) => return Err(format!("mutual TLS cannot be {mode}, since {why}")),
            (mode, None) if !has_mesh => {
                return Err(format!(
                    "mutual TLS cannot be {mode}, since the controller has no --mesh-secret"
                ));
            }
            _ => {}
        }
        Ok(options)
    }
}

/// A namespace may have its mode as a label, so a pod may too.
fn mode_label(pod: &Value) -> Option<String> {
    let label = &pod["metadata"]["labels"][format!("{PREFIX}{}", Key::Mtls)];
    json::scalar(label).filter(|mode| !mode.is_empty())
}

/// Undoes [`add`], and says whether there was anything to undo.
pub fn remove(pod: &mut Value) -> Result<bool, String> {
    let before = pod.clone();
    let receipt = receipt(pod)?;
    if let Some(spec) = pod.get_mut("spec") {
        for key in ["initContainers", "volumes"] {
            prune(spec, key, |list| {
                list.as_array_mut()
                    .map(|items| items.retain(|item| !containers::is_ours(item)))
            });
        }
        probes::restore(spec, &receipt.probes)?;
    }
    prune(pod, "metadata", |metadata| {
        let labels: Vec<_> = receipt
            .labelled
            .then_some(SWITCH)
            .into_iter()
            .chain([sidecar::VERSION_LABEL])
            .collect();
        for (key, ours) in [
            ("annotations", &[RECEIPT, CA, sidecar::GUARDS][..]),
            ("labels", &labels[..]),
        ] {
            // A pod that has opted out since keeps that.
            let stays = |name: &String, value: &mut Value| {
                !ours.contains(&&**name) || (name == SWITCH && value != "enabled")
            };
            prune(metadata, key, |map| {
                map.as_object_mut().map(|entries| entries.retain(stays))
            });
        }
    });
    Ok(*pod != before)
}

fn receipt(pod: &Value) -> Result<Receipt, String> {
    let Some(text) = pod["metadata"]["annotations"][RECEIPT].as_str() else {
        return Ok(Receipt::default());
    };
    match serde_json::from_str(text) {
        Ok(
            receipt @ Receipt {
                version: RECEIPT_VERSION,
                ..
            },
        ) => Ok(receipt),
        Ok(Receipt { version, .. }) => Err(format!(
            "annotation {RECEIPT} has version {version}, and this release reads only {RECEIPT_VERSION}"
        )),
        Err(error) => Err(format!(
            "annotation {RECEIPT} is not as injection wrote it: {error}"
        )),
    }
}

/// Why a pod gets no sidecar, whatever its namespace says.
pub(crate) fn why_not(pod: &Value) -> Result<Option<&'static str>, String> {
    let metadata = &pod["metadata"];
    let spec = &pod["spec"];
    for place in ["label", "annotation"] {
        let Some(value) = json::scalar(&metadata[format!("{place}s")][SWITCH]) else {
            continue;
        };
        if !annotations::switch(&value).map_err(|cause| format!("{place} {SWITCH}: {cause}"))? {
            return Ok(Some("it has opted out"));
        }
    }
    if spec["hostNetwork"] == true {
        return Ok(Some(
            "it uses hostNetwork, so the redirect would take the node's traffic",
        ));
    }
    if spec["os"]["name"] == "windows" || spec["nodeSelector"]["kubernetes.io/os"] == "windows" {
        return Ok(Some("it runs on Windows"));
    }
    if metadata["annotations"]
        .get("kubernetes.io/config.mirror")
        .is_some()
    {
        return Ok(Some("it only mirrors a static pod"));
    }
    if spec["containers"].as_array().is_none_or(Vec::is_empty) {
        return Err("the pod has no spec.containers".to_owned());
    }
    Ok(None)
}

/// The ports that the sidecar listens on.
const OWN_PORTS: [u16; 4] = [
    sidecar::OUTBOUND_PORT,
    sidecar::INBOUND_PORT,
    sidecar::HEALTH_PORT,
    sidecar::ADMIN_PORT,
];
