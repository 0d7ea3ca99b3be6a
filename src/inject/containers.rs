//! What injection adds to a pod's spec.

use serde_json::{Value, json};

use super::{
    Settings,
    annotations::{Options, secret_path},
    flags::{WAIT, is_waiting},
    json::list_mut,
};
use crate::core::{
    config::probe::Probe,
    model::{
        MeshMode, sidecar,
        sidecar::{Installer, REDIRECT_CONTAINER as REDIRECT},
    },
};

const VOLUME: &str = "portwise-credentials";
const STATE_VOLUME: &str = "portwise-state";

/// Whether injection added this container or volume.
pub fn is_ours(item: &Value) -> bool {
    [REDIRECT, sidecar::CONTAINER, VOLUME, STATE_VOLUME]
        .iter()
        .any(|name| item["name"] == *name)
}

/// Gives a container that injection has made anew the edits that others made to its `earlier` self.
/// The arguments, the mounts and the settings stay as they now are.
pub fn keep_edits(fresh: &mut Value, earlier: &Value) -> Result<(), String> {
    let is_settings = |variable: &Value| variable["name"] == sidecar::SETTINGS_VARIABLE;
    let settings = list_mut(fresh, "env")?
        .iter()
        .find(|variable| is_settings(variable))
        .cloned();
    // A container that installs the rules and one that waits for them run as different users.
    let has_new_role = is_waiting(fresh) != is_waiting(earlier);
    for (key, value) in earlier.as_object().into_iter().flatten() {
        let is_renewed =
            key == "args" || key == "volumeMounts" || (has_new_role && key == "securityContext");
        if !is_renewed {
            fresh[key] = value.clone();
        }
    }
    let env = list_mut(fresh, "env")?;
    let place = env.iter().position(is_settings).unwrap_or(env.len());
    env.retain(|variable| !is_settings(variable));
    env.splice(place..place, settings);
    Ok(())
}

/// The tag of the sidecar's image, as a label's value. An image with none is of this release.
pub fn version(image: &str) -> &str {
    let name = image.split('@').next().unwrap_or_default();
    let tag = name
        .rsplit('/')
        .next()
        .and_then(|last| last.split_once(':'))
        .map(|(_, tag)| tag);
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    let is_label = |tag: &&str| {
        tag.len() <= 63
            && tag.starts_with(is_edge)
            && tag.ends_with(is_edge)
            && tag.chars().all(|c| is_edge(c) || "-_.".contains(c))
    };
    tag.filter(is_label).unwrap_or(env!("CARGO_PKG_VERSION"))
}

/// The redirect, then the proxy.
pub fn make(
    settings: &Settings,
    options: &Options,
    probes: &[Probe],
    unflagged: &sidecar::Settings,
) -> [Value; 2] {
    let variable =
        json!({"name": sidecar::SETTINGS_VARIABLE, "value": json!(unflagged).to_string()});
    let container = |name, args: Vec<String>, uid: u32, capabilities| {
        let mut container = json!({
            "name": name,
            "image": settings.image,
            "args": args,
            "env": [variable],
            "resources": options.resources(),
            "securityContext": {
                "runAsUser": uid,
                "runAsGroup": uid,
                "runAsNonRoot": uid != 0,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": capabilities,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
        if let Some(policy) = &settings.image_pull_policy {
            container["imagePullPolicy"] = policy.as_str().into();
        }
        container
    };
    let mesh_port =
        (options.mtls != MeshMode::Off).then(|| format!("--mesh-port={}", sidecar::MESH_PORT));
    let mut args = vec!["redirect".to_owned()];
    args.extend(mesh_port);
    args.extend(options.redirect_flags.clone());
    let redirect = match options.installer {
        Installer::Init => container(
            REDIRECT,
            args,
            0,
            json!({"drop": ["ALL"], "add": ["NET_ADMIN"]}),
        ),
        Installer::Cni => {
            args.push(WAIT.to_owned());
            container(REDIRECT, args, sidecar::UID, json!({"drop": ["ALL"]}))
        }
    };

    let mut args = vec![
        "run".to_owned(),
        "--inbound".to_owned(),
        "--outbound".to_owned(),
        "--health".to_owned(),
        format!("--admin={}", sidecar::ADMIN_PORT),
        format!("--controller={}", settings.controller),
        "--pod-ips=$(POD_IPS)".to_owned(),
        // The kubelet stops a native sidecar last, so only the application's last bytes are left.
        "--drain=5s".to_owned(),
    ];
    args.extend(options.proxy_flags.clone());
    // The kubelet would expand $(NAME) in a path or a header.
    args.extend(
        probes
            .iter()
            .map(|probe| format!("--probe={}", json!(probe)).replace('$', "$$")),
    );
    let mut proxy = container(
        sidecar::CONTAINER,
        args,
        sidecar::UID,
        json!({"drop": ["ALL"]}),
    );
    proxy["restartPolicy"] = "Always".into();
    proxy["env"] =
        json!([{"name": "POD_IPS", "valueFrom": {"fieldRef": field("status.podIPs")}}, variable]);
    proxy["ports"] = json!([{"name": "portwise-health", "containerPort": sidecar::HEALTH_PORT}]);
    proxy["volumeMounts"] = json!([
        {"name": VOLUME, "mountPath": sidecar::CREDENTIALS, "readOnly": true},
        {"name": STATE_VOLUME, "mountPath": sidecar::STATE},
    ]);
    // The pod's other containers start once this has passed.
    proxy["startupProbe"] = json!({
        "httpGet": {"path": "/ready", "port": sidecar::HEALTH_PORT},
        "periodSeconds": 1,
        "failureThreshold": 120,
    });
    // With no valid certificate, a strict pod can neither call nor be called. Every pod gets the
    // probe, since one that becomes strict or guarded while it runs cannot be given it then.
    proxy["readinessProbe"] = json!({
        "httpGet": {"path": "/ready", "port": sidecar::HEALTH_PORT},
        "periodSeconds": 5,
        "timeoutSeconds": 5,
    });
    [redirect, proxy]
}

pub fn volumes(options: &Options) -> [Value; 2] {
    // It has room for the largest state, and for the draft of the next.
    let state =
        json!({"name": STATE_VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": "20Mi"}});
    [state, credentials(options)]
}

/// A token of the sidecar's own, which the API server itself does not take, the CA, the pod's
/// guards, and the Secrets that the pod's ports name.
fn credentials(options: &Options) -> Value {
    let token = json!({"audience": sidecar::AUDIENCE, "expirationSeconds": 86_400, "path": sidecar::TOKEN_FILE});
    let annotation = |name, path| json!({"path": path, "fieldRef": field(&format!("metadata.annotations['{name}']"))});
    let annotations = [
        annotation(sidecar::CA, sidecar::CA_FILE),
        annotation(sidecar::GUARDS, sidecar::GUARDS_FILE),
    ];
    let own = [
        json!({"serviceAccountToken": token}),
        json!({"downwardAPI": {"items": annotations}}),
    ];
    let secrets = options.secrets.iter().map(|(name, keys)| {
        let items: Value = keys
            .iter()
            .map(|key| json!({"key": key, "path": secret_path(name, key)}))
            .collect();
        json!({"secret": {"name": name, "items": items}})
    });
    json!({"name": VOLUME, "projected": {"sources": own.into_iter().chain(secrets).collect::<Value>()}})
}

fn field(path: &str) -> Value {
    json!({"apiVersion": "v1", "fieldPath": path})
}
