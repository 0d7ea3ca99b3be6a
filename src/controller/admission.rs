//! The mutating admission webhook.
//!
//! The pod stays raw JSON, so that a patch never drops a field that this release does not know.

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::{field, info, warn};

use super::{Controller, webhook_check};
use crate::{
    core::{config::values, model::printable},
    inject::{self, Outcome, namespace::Namespace},
    io::http::{self, HttpRequest, HttpResponse, Slot, text},
};

pub const PATH: &str = "/inject";
/// The API server takes requests of 3 MiB.
const MAX_REVIEW_SIZE: usize = 4 << 20;

/// Why a pod is not admitted.
enum Failure {
    /// The pod or its namespace is at fault.
    Refusal(String),
    /// The controller is, so the webhook's `failurePolicy` decides.
    Trouble(String),
}

/// Answers an AdmissionReview.
pub async fn review(controller: &Controller, request: HttpRequest, slot: Slot) -> HttpResponse {
    slot.await_client();
    let body = Limited::new(request.into_body(), MAX_REVIEW_SIZE).collect();
    let Ok(Ok(body)) = timeout(http::HEAD_TIMEOUT, body).await else {
        return text(
            StatusCode::BAD_REQUEST,
            "the body is over 4 MiB, slow or cut short",
        );
    };
    slot.hold();
    let review: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    let request = &review["request"];
    if !request["uid"].is_string() {
        return text(
            StatusCode::BAD_REQUEST,
            "the body is not an AdmissionReview in JSON",
        );
    }
    let object = &request["object"];
    let response = match request["kind"]["kind"]
        .as_str()
        .filter(|_| request["operation"] == "CREATE")
    {
        Some("Pod") => admit(controller, request).await,
        Some("ConfigMap") => Ok(allow(object, &webhook_check::passed(object), &[])),
        _ => Ok(json!({"allowed": true})),
    };
    let mut response = match response {
        Ok(response) => response,
        Err(trouble) => return text(StatusCode::SERVICE_UNAVAILABLE, trouble),
    };
    response["uid"] = request["uid"].clone();
    let review = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": response,
    });
    http::reply(StatusCode::OK, http::JSON, review.to_string())
}

/// Returns the response to the creation of a pod, or why there is none.
async fn admit(controller: &Controller, request: &Value) -> Result<Value, String> {
    let namespace = request["namespace"].as_str().unwrap_or_default();
    let before = &request["object"];
    let mut after = before.clone();
    let (outcome, response) = match inject_pod(controller, namespace, &mut after).await {
        Ok(Outcome::Injected { warnings }) => ("injected", allow(before, &after, &warnings)),
        Ok(Outcome::Skipped(_)) => ("skipped", allow(before, &after, &[])),
        Err(Failure::Refusal(cause)) => ("refused", refuse(&cause)),
        Err(Failure::Trouble(cause)) => {
            controller.metrics.admissions.count("unavailable");
            warn!(namespace, "cannot decide on a pod: {cause}");
            return Err(cause);
        }
    };
    controller.metrics.admissions.count(outcome);
    // A pod that a workload makes has no name yet, and its warnings are shown to no one.
    let metadata = &before["metadata"];
    let name = metadata["name"]
        .as_str()
        .or(metadata["generateName"].as_str());
    let cause = response["status"]["message"].as_str();
    let warnings = &response["warnings"];
    let warnings = warnings.get(0).map(|_| field::display(warnings));
    info!(namespace, name, cause, warnings, "{outcome} a pod");
    Ok(response)
}

async fn inject_pod(
    controller: &Controller,
    namespace: &str,
    pod: &mut Value,
) -> Result<Outcome, Failure> {
    let name = values::namespace(namespace).map_err(Failure::Refusal)?;
    let is_skipped = inject::why_not(pod).map_err(Failure::Refusal)?.is_some();
    let namespace = if is_skipped {
        Namespace::default()
    } else {
        read_namespace(controller, &name)
            .await
            .map_err(Failure::Trouble)?
    };
    let roots = controller.trust.roots();
    let roots =
        roots.ok_or_else(|| Failure::Trouble("the CAs have not been read yet".to_owned()))?;
    inject::admit_to(&namespace, pod, &controller.injection, &roots.controller)
        .map_err(Failure::Refusal)
}

async fn read_namespace(controller: &Controller, name: &str) -> Result<Namespace, String> {
    let Controller {
        api,
        discovery,
        inventory,
        mesh_ca,
        ..
    } = controller;
    let mut namespace = inventory.namespace(api, name).await?;
    if mesh_ca.is_some() {
        namespace.policies = inventory.policies(api, discovery, name).await?;
        namespace.guards_every_pod = !controller.may_patch_pods;
    }
    Ok(namespace)
}

fn allow(before: &Value, after: &Value, warnings: &[String]) -> Value {
    let patch = json!(json_patch::diff(before, after));
    let warnings: Value = warnings
        .iter()
        .map(|warning| format!("portwise: {warning}"))
        .collect();
    json!({
        "allowed": true,
        "patchType": "JSONPatch",
        "patch": BASE64_STANDARD.encode(patch.to_string()),
        "warnings": warnings,
    })
}

fn refuse(cause: &str) -> Value {
    json!({"allowed": false, "status": {"code": 400, "message": printable(cause)}})
}
