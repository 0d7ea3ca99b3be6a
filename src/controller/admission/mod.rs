//! The mutating admission webhook.

mod envelope;

use std::fmt::Display;

use envelope::{Request, Response, Review};
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::{info, warn};

use super::{Controller, inventory::LookupError, webhook_check};
use crate::{
    core::model::{parse_namespace, printable},
    inject::{self, Outcome, namespace::Namespace},
    io::http::{self, HttpRequest, HttpResponse, Slot, text},
};

pub const PATH: &str = "/inject";
/// The API server takes requests of 3 MiB.
const MAX_REVIEW_SIZE: usize = 4 << 20;

/// Why a pod is not admitted.
enum AdmissionError {
    /// The pod or its namespace is at fault.
    Refused {
        cause: String,
    },
    Unavailable(Unavailable),
}

/// Why the controller cannot decide on a pod, so that the webhook's `failurePolicy` does.
#[derive(Debug, thiserror::Error)]
enum Unavailable {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("the CAs have not been read yet")]
    NoRoots,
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
    let Ok(Review { request }) = serde_json::from_slice(&body.to_bytes()) else {
        return text(
            StatusCode::BAD_REQUEST,
            "the body is not an AdmissionReview in JSON",
        );
    };
    let response = match (&*request.operation, &*request.kind.kind) {
        ("CREATE", "Pod") => match admit_pod(controller, &request).await {
            Ok(response) => response,
            Err(error) => return text(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        },
        ("CREATE", "ConfigMap") => {
            request.allow_as(&webhook_check::passed(&request.object), Vec::new())
        }
        _ => request.allow(),
    };
    http::reply(StatusCode::OK, http::JSON, response.to_review())
}

/// Answers the creation of a pod, and counts and logs the outcome.
async fn admit_pod(controller: &Controller, request: &Request) -> Result<Response, Unavailable> {
    let admissions = &controller.metrics.admissions;
    let namespace = &*request.namespace;
    // A pod that a workload makes has no name yet, and only this log shows its warnings.
    let metadata = &request.object["metadata"];
    let name = metadata["name"]
        .as_str()
        .or(metadata["generateName"].as_str());

    let mut pod = request.object.clone();
    match inject_pod(controller, namespace, &mut pod).await {
        Ok(Outcome::Injected { warnings }) => {
            admissions.count("injected");
            let warnings: Vec<_> = warnings
                .iter()
                .map(|warning| format!("portwise: {warning}"))
                .collect();
            if warnings.is_empty() {
                info!(namespace, name, "injected a pod");
            } else {
                info!(namespace, name, warnings = %json!(warnings), "injected a pod");
            }
            Ok(request.allow_as(&pod, warnings))
        }
        Ok(Outcome::Skipped(_)) => {
            admissions.count("skipped");
            info!(namespace, name, "skipped a pod");
            Ok(request.allow_as(&pod, Vec::new()))
        }
        Err(AdmissionError::Refused { cause }) => {
            admissions.count("refused");
            info!(namespace, name, cause, "refused a pod");
            Ok(request.deny(cause))
        }
        Err(AdmissionError::Unavailable(error)) => {
            admissions.count("unavailable");
            warn!(namespace, "cannot decide on a pod: {error}");
            Err(error)
        }
    }
}

async fn inject_pod(
    controller: &Controller,
    namespace: &str,
    pod: &mut Value,
) -> Result<Outcome, AdmissionError> {
    let name = parse_namespace(namespace).map_err(AdmissionError::refused)?;
    let why_skipped = inject::skip_reason(pod).map_err(AdmissionError::refused)?;
    let namespace = match why_skipped {
        Some(_) => Namespace::default(),
        None => read_namespace(controller, &name)
            .await
            .map_err(AdmissionError::Unavailable)?,
    };
    let Some(roots) = controller.trust.roots() else {
        return Err(AdmissionError::Unavailable(Unavailable::NoRoots));
    };
    inject::admit_in(&namespace, pod, &controller.injection, &roots.controller)
        .map_err(AdmissionError::refused)
}

async fn read_namespace(controller: &Controller, name: &str) -> Result<Namespace, Unavailable> {
    let Controller {
        api,
        discovery,
        inventory,
        ..
    } = controller;
    let mut namespace = inventory.namespace(api, name).await?;
    if controller.mesh_ca.is_some() {
        namespace.policies = inventory.policies(api, discovery, name).await?;
        namespace.guards_every_pod = !controller.may_patch_pods;
    }
    Ok(namespace)
}

impl AdmissionError {
    fn refused(cause: impl Display) -> Self {
        Self::Refused {
            cause: printable(&cause.to_string()),
        }
    }
}
