//! The parts of an AdmissionReview that the webhook reads and writes.
//!
//! `kube::core::admission` is not used, since it writes a patch as a list of numbers where the API
//! has base64, and takes only typed objects.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// An AdmissionReview from the API server.
#[derive(Deserialize)]
pub struct Review {
    pub request: Request,
}

#[derive(Deserialize)]
pub struct Request {
    pub uid: String,
    #[serde(default)]
    pub kind: Kind,
    #[serde(default)]
    pub operation: String,
    #[serde(default)]
    pub namespace: String,
    /// The object stays raw JSON, so that a patch never drops a field that is unknown here.
    #[serde(default)]
    pub object: Value,
}

#[derive(Default, Deserialize)]
pub struct Kind {
    pub kind: String,
}

#[derive(Serialize)]
pub struct Response {
    allowed: bool,
    #[serde(flatten)]
    patch: Option<Patch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    uid: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Patch {
    patch_type: &'static str,
    /// A JSON Patch, in base64.
    patch: String,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    message: String,
}

impl Request {
    /// Admits the object as it is.
    pub fn allow(&self) -> Response {
        Response {
            allowed: true,
            patch: None,
            status: None,
            uid: self.uid.clone(),
        }
    }

    /// Admits the object, and has the API server change it into `patched`.
    pub fn allow_as(&self, patched: &Value, warnings: Vec<String>) -> Response {
        let steps = json!(json_patch::diff(&self.object, patched));
        let patch = Patch {
            patch_type: "JSONPatch",
            patch: BASE64_STANDARD.encode(steps.to_string()),
            warnings,
        };
        Response {
            patch: Some(patch),
            ..self.allow()
        }
    }

    pub fn deny(&self, message: String) -> Response {
        let status = Status {
            code: StatusCode::BAD_REQUEST.as_u16(),
            message,
        };
        Response {
            allowed: false,
            status: Some(status),
            ..self.allow()
        }
    }
}

impl Response {
    /// The whole AdmissionReview that carries this response, in JSON.
    pub fn to_review(&self) -> String {
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": self});
        review.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_response_has_the_fields_that_the_api_server_expects() {
        let request: Request = serde_json::from_value(json!({"uid": "1", "object": {}})).unwrap();
        assert_eq!(json!(request.allow()), json!({"allowed": true, "uid": "1"}));
        assert_eq!(
            json!(request.deny("no".into())),
            json!({"allowed": false, "status": {"code": 400, "message": "no"}, "uid": "1"})
        );
        let patch = BASE64_STANDARD.encode(r#"[{"op":"add","path":"/a","value":1}]"#);
        assert_eq!(
            json!(request.allow_as(&json!({"a": 1}), vec!["careful".into()])),
            json!({"allowed": true, "patchType": "JSONPatch", "patch": patch, "warnings": ["careful"], "uid": "1"})
        );
    }
}
