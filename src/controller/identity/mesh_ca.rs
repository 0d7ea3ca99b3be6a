//! The mesh's CA: its Secret, and the certificates that it signs for sidecars.
//!
//! This is not the CA of the serving certificate, so that either can be supplied without the other.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use k8s_openapi::api::core::v1::Secret;
use tracing::info;

use super::{
    authority::CertifiedKey,
    new_ca::{self, Evidence},
    rotation::{Credentials, Rotation},
    secret::{self, SecretError, SecretOwner, SecretRef},
    trust::Ca,
};
use crate::{
    core::{
        api::{Caller, ServerMessage},
        model::Account,
    },
    io::pki::{self, Identity, SigningRequest},
    kube::Api,
};

pub struct MeshCaSettings {
    pub secret: SecretRef,
    pub trust_domain: String,
    /// The lifetime of a sidecar's certificate.
    pub lifetime: Duration,
}

/// Signs sidecars' certificates, once its Secret has been read.
pub struct MeshCa {
    pub(super) settings: MeshCaSettings,
    authority: ArcSwapOption<Authority>,
}

#[derive(PartialEq, Eq)]
struct Authority {
    signer: Credentials,
    /// All that is trusted, which is more than the signer's own roots in a rotation.
    roots: String,
}

/// Why a sidecar gets no certificate.
#[derive(Debug, thiserror::Error)]
pub enum SignError {
    #[error("the controller has no CA for the mesh; give it --mesh-secret")]
    NoMesh,
    #[error("the controller has not read its CA yet")]
    NotLoaded,
    /// Unlike a pod's token, one from a Secret may never end.
    #[error("the token is bound to no pod")]
    UnboundToken,
    #[error("{0:#}")]
    Signing(anyhow::Error),
}

impl MeshCa {
    pub fn new(settings: MeshCaSettings) -> Self {
        Self {
            settings,
            authority: ArcSwapOption::empty(),
        }
    }

    /// Signs a request. The identity is the token's, whatever the request says.
    pub fn sign(&self, caller: &Caller, request: &str) -> Result<ServerMessage, SignError> {
        let authority = self.authority.load_full().ok_or(SignError::NotLoaded)?;
        if caller.pod_uid.is_none() {
            return Err(SignError::UnboundToken);
        }
        let account = Account {
            namespace: (*caller.namespace).into(),
            name: (*caller.service_account).into(),
        };
        let id = account.spiffe_id(&self.settings.trust_domain);
        let chain = self
            .chain(&authority.signer, request, &id)
            .map_err(SignError::Signing)?;
        Ok(ServerMessage::Certificate {
            chain,
            ca: authority.roots.clone(),
        })
    }

    pub(super) fn put_in_force(&self, rotation: &Rotation) {
        let authority = Authority {
            signer: rotation.active.clone(),
            roots: rotation.roots(),
        };
        let has_same_signer =
            matches!(&*self.authority.load(), Some(earlier) if earlier.signer == authority.signer);
        if !has_same_signer {
            info!("signing with the CA in {}", self.settings.secret);
        }
        self.authority.store(Some(authority.into()));
    }

    /// Reads the credentials that the Secret asks for. A Secret of the controller's own is filled
    /// or renewed first, if that is due.
    pub(super) async fn wanted(&self, api: &Api, evidence: Evidence<'_>) -> Result<Credentials> {
        let place = &self.settings.secret;
        let mut secret = place.get(api).await?;
        if place.owner == SecretOwner::Supplier {
            return supplied(&secret).context(place.clone());
        }
        let found = read_own(&secret).context(place.clone())?;
        // If the Secret has been emptied, the CA that the sidecars trust goes back into it.
        let kept = evidence
            .kept_credentials()
            .find_map(|credentials| credentials.own_ca.as_ref());
        let mut known = found.as_ref().or(kept);
        let wants_new_ca = new_ca::take_request(&mut secret);
        if wants_new_ca {
            known = None;
        } else if known.is_none() {
            evidence
                .allow_new_ca(Ca::Mesh, &secret)
                .context(place.clone())?;
        }
        let ca = CertifiedKey::renewed(known, SystemTime::now())?;
        if found.as_ref() != Some(&ca) {
            let fields = [("ca.crt", &*ca.certificate), ("ca.key", &*ca.key)];
            place.store(api, secret, &fields).await?;
            info!("stored the mesh's CA in {place}");
        }
        Ok(Credentials {
            roots: ca.certificate.clone(),
            certified: ca.clone(),
            own_ca: Some(ca),
        })
    }

    /// Signs a sidecar's certificate for a trial, and makes a handshake with it. A CA that cannot
    /// sign must not replace one that can.
    pub(super) fn check(&self, signer: &Credentials) -> Result<()> {
        pki::Validity::of_chain(&signer.certified.certificate)?.current()?;
        let request = SigningRequest::generate()?;
        let account = Account {
            namespace: "trial".into(),
            name: "trial".into(),
        };
        let id = account.spiffe_id(&self.settings.trust_domain);
        let chain = self.chain(signer, &request.pem, &id)?;
        Identity::new(&chain, &request.key, &signer.roots)?.check_handshake().context(
            "what it signs would not be trusted: the key must fit the certificate, which must be a CA \
             under ca.crt, and no CA may constrain URI names",
        )
    }

    /// Signs a request, and puts the certificates up to a root after the new one.
    fn chain(&self, signer: &Credentials, request: &str, id: &str) -> Result<String> {
        let Credentials {
            certified, roots, ..
        } = signer;
        let own = certified.sign(request, id, SystemTime::now(), self.settings.lifetime)?;
        Ok(if certified.certificate == *roots {
            own
        } else {
            own + &certified.certificate
        })
    }
}

/// Reads the CA that the controller has stored. `None` if the Secret is empty.
fn read_own(secret: &Secret) -> Result<Option<CertifiedKey>, SecretError> {
    if !secret::is_filled(secret)? {
        return Ok(None);
    }
    secret::certified_key(secret, "ca").map(Some)
}

/// Reads a CA from elsewhere. Without a `ca.crt`, the CA is its own root.
fn supplied(secret: &Secret) -> Result<Credentials, SecretError> {
    let certified = secret::certified_key(secret, "tls")?;
    let roots = match secret::field(secret, "ca.crt") {
        Ok(pem) if !pem.trim().is_empty() => pem,
        _ => certified.certificate.clone(),
    };
    Ok(Credentials {
        certified,
        roots,
        own_ca: None,
    })
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, GeneralSubtree, IsCa, KeyPair, NameConstraints,
    };
    use serde_json::json;

    use super::*;

    const LIFETIME: Duration = Duration::from_secs(600);

    fn mesh() -> MeshCa {
        let secret = SecretRef {
            namespace: String::new(),
            name: String::new(),
            owner: SecretOwner::Supplier,
        };
        MeshCa::new(MeshCaSettings {
            secret,
            trust_domain: "example.org".into(),
            lifetime: LIFETIME,
        })
    }

    fn new_ca(change: impl FnOnce(&mut CertificateParams)) -> CertifiedKey {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        CertifiedKey {
            certificate: params.self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    fn supplied(certificate: &CertifiedKey, key: &CertifiedKey, roots: &str) -> Credentials {
        let data = secret::data(&[
            ("tls.crt", &certificate.certificate),
            ("tls.key", &key.key),
            ("ca.crt", roots),
        ]);
        super::supplied(&Secret {
            data: Some(data),
            ..Secret::default()
        })
        .unwrap()
    }

    #[test]
    fn a_supplied_ca_must_be_able_to_sign() {
        let one = new_ca(|_| {});
        let other = new_ca(|_| {});
        mesh().check(&supplied(&one, &one, "")).unwrap();
        mesh()
            .check(&supplied(
                &one,
                &one,
                &format!("{}{}", other.certificate, one.certificate),
            ))
            .unwrap();
        for wrong in [
            supplied(&one, &other, ""),
            supplied(&one, &one, &other.certificate),
        ] {
            assert!(
                mesh()
                    .check(&wrong)
                    .unwrap_err()
                    .to_string()
                    .contains("would not be trusted")
            );
        }
    }

    #[test]
    fn a_constraint_on_dns_names_is_no_obstacle() {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("corp.example".into())];
        let constraints = NameConstraints {
            permitted_subtrees,
            excluded_subtrees: Vec::new(),
        };
        let ca = new_ca(|params| params.name_constraints = Some(constraints));
        mesh().check(&supplied(&ca, &ca, "")).unwrap();
    }

    #[test]
    fn a_leaf_does_not_outlive_its_issuer() {
        let ca = new_ca(|params| params.not_after = (SystemTime::now() + LIFETIME / 10).into());
        let request = SigningRequest::generate().unwrap().pem;
        let leaf = mesh()
            .chain(&supplied(&ca, &ca, ""), &request, "spiffe://a/b")
            .unwrap();
        let ends = [&leaf, &ca.certificate].map(|pem| pki::Validity::of(pem).unwrap().until);
        assert_eq!(ends[0], ends[1]);
    }

    #[test]
    fn signs_for_the_account_of_a_pod_and_for_nothing_else() {
        let ca = new_ca(|_| {});
        let mesh = mesh();
        mesh.put_in_force(&Rotation::new(supplied(&ca, &ca, "")));
        let caller = |uid| {
            serde_json::from_value(
                json!({"namespace": "shop", "serviceAccount": "cart", "podUid": uid}),
            )
            .unwrap()
        };
        let SigningRequest { pem: request, key } = SigningRequest::generate().unwrap();
        let Ok(ServerMessage::Certificate { chain, ca }) = mesh.sign(&caller(Some("1")), &request)
        else {
            panic!()
        };
        let identity = Identity::new(&chain, &key, &ca).unwrap();
        assert_eq!(&*identity.id, "spiffe://example.org/ns/shop/sa/cart");
        assert!(identity.validity.until <= SystemTime::now() + LIFETIME);
        let refusal = |uid, request| mesh.sign(&caller(uid), request).unwrap_err().to_string();
        assert_eq!(refusal(None, &request), "the token is bound to no pod");
        assert!(refusal(Some("1"), "junk").starts_with("cannot read the request: "));
    }
}
