//! Asks the API server whose a token is.

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};

use crate::{
    controller::Controller,
    core::{api::Caller, catalog::Name, model::sidecar::AUDIENCE},
    kube::{ApiError, TOKEN_REVIEWS},
};

/// Who holds a token.
pub struct Bearer {
    pub caller: Caller,
    /// `None` if the token is bound to no pod.
    pub pod: Option<Name>,
}

/// Says whose a token is. `None` unless it is a service account's, and was made for portwise.
pub async fn review(controller: &Controller, token: &str) -> Result<Option<Bearer>, ApiError> {
    let _permit = controller.reviews.acquire().await;
    let spec = TokenReviewSpec {
        token: Some(token.to_owned()),
        audiences: Some(vec![AUDIENCE.to_owned()]),
    };
    let review = TokenReview {
        spec,
        ..TokenReview::default()
    };
    let review = controller
        .api
        .create(&TOKEN_REVIEWS.of(None), &review)
        .await?;
    Ok(review.status.and_then(|status| bearer(controller, status)))
}

fn bearer(controller: &Controller, status: TokenReviewStatus) -> Option<Bearer> {
    // An authenticator that knows nothing of audiences accepts a token that is meant for others.
    let is_for_portwise = status
        .audiences?
        .iter()
        .any(|audience| audience == AUDIENCE);
    if status.authenticated != Some(true) || !is_for_portwise {
        return None;
    }
    let user = status.user?;
    let name = user.username?;
    let (namespace, account) = name
        .strip_prefix("system:serviceaccount:")?
        .split_once(':')?;
    let extra = user.extra.unwrap_or_default();
    let claim = |key| {
        extra
            .get(&format!("authentication.kubernetes.io/{key}"))?
            .first()
            .cloned()
    };
    let caller = Caller {
        namespace: namespace.to_owned(),
        service_account: account.to_owned(),
        pod_uid: claim("pod-uid"),
        node: claim("node-name"),
        zone: None,
        may_enrol: controller.mesh_ca.is_some(),
    };
    let pod = claim("pod-name").map(|name| Name {
        namespace: namespace.into(),
        name: name.into(),
    });
    Some(Bearer { caller, pod })
}
