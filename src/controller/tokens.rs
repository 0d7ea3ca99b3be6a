//! Asks the API server whose a token is.

use serde_json::json;

use super::Controller;
use crate::{
    discovery::protocol::Caller,
    kubernetes::{ApiError, TOKEN_REVIEWS},
    model::sidecar::AUDIENCE,
};

/// `None` unless it is a service account's, and was made for portwise.
pub(super) async fn review(
    controller: &Controller,
    token: &str,
) -> Result<Option<Caller>, ApiError> {
    let _turn = controller.reviews.acquire().await;
    let review = json!({"spec": {"token": token, "audiences": [AUDIENCE]}});
    let review = controller.api.create(&TOKEN_REVIEWS.of(None), &review).await?;
    let (status, user) = (&review["status"], &review["status"]["user"]);
    // An authenticator that knows nothing of audiences accepts a token that is meant for others.
    let is_ours = status["audiences"].as_array().is_some_and(|all| all.contains(&AUDIENCE.into()));
    let name = user["username"].as_str().filter(|_| status["authenticated"] == true && is_ours);
    let account = name.and_then(|it| it.strip_prefix("system:serviceaccount:")?.split_once(':'));
    Ok(account.map(|(namespace, account)| Caller {
        namespace: namespace.to_owned(),
        service_account: account.to_owned(),
        pod_uid: user["extra"]["authentication.kubernetes.io/pod-uid"][0].as_str().map(Into::into),
    }))
}
