//! Makes, stores, publishes and renews the serving certificate.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use tracing::info;

use super::{
    authority::CertifiedKey,
    new_ca::{self, Evidence},
    rotation::Credentials,
    secret::{self, SecretError, SecretOwner, SecretRef},
    trust::Ca,
};
use crate::{
    controller::Controller,
    io::{
        metrics::set_time,
        pki::{self, SKEW, Validity},
    },
    kube::{Api, WEBHOOKS},
};

pub struct CertificateSettings {
    pub secret: SecretRef,
    pub lifetime: Duration,
    /// The name at which the API server and the sidecars call.
    pub host: String,
    /// The MutatingWebhookConfiguration that is given the CA.
    pub webhook_configuration: Option<String>,
}

/// What the Secret holds.
#[derive(Clone, PartialEq, Eq)]
struct Stored {
    ca: CertifiedKey,
    server: CertifiedKey,
}

impl CertificateSettings {
    /// Reads the credentials that the Secret asks for. A Secret of the controller's own is filled
    /// or renewed first, if that is due.
    pub(super) async fn wanted(&self, api: &Api, evidence: Evidence<'_>) -> Result<Credentials> {
        let place = &self.secret;
        let mut secret = place.get(api).await?;
        if place.owner == SecretOwner::Supplier {
            return supplied(&secret).context(place.clone());
        }
        let found = Stored::own(&secret).context(place.clone())?;
        // If the Secret has been emptied, the CA that the sidecars trust goes back into it.
        let kept = evidence.kept_credentials().find_map(Stored::kept);
        let mut known = found.clone().or(kept);
        let wants_new_ca = new_ca::take_request(&mut secret);
        if wants_new_ca {
            known = None;
        } else if known.is_none() {
            evidence
                .allow_new_ca(Ca::Serving, &secret)
                .context(place.clone())?;
        }
        let stored = renew(known.as_ref(), self, SystemTime::now()).context(place.clone())?;
        if found.as_ref() != Some(&stored) {
            place.store(api, secret, &stored.fields()).await?;
            info!("stored a new certificate in {place}");
        }
        let Stored { ca, server } = stored;
        Ok(Credentials {
            certified: server,
            roots: ca.certificate.clone(),
            own_ca: Some(ca),
        })
    }

    /// Checks that a certificate can be served, and would be trusted.
    pub(super) fn check(&self, credentials: &Credentials) -> Result<()> {
        let Credentials {
            certified, roots, ..
        } = credentials;
        pki::verify(&certified.certificate, roots, &self.host)
            .with_context(|| format!("tls.crt is not valid for {} under ca.crt", self.host))?;
        pki::acceptor(&certified.certificate, &certified.key).map(drop)
    }

    pub(super) fn serve(&self, controller: &Controller, server: &CertifiedKey) -> Result<()> {
        let until = Validity::of(&server.certificate)?.until;
        let acceptor = pki::acceptor(&server.certificate, &server.key)?;
        controller.acceptor.store(Some(acceptor.into()));
        set_time(&controller.metrics.certificate_expiry, until);
        info!(until = %humantime::format_rfc3339_seconds(until), "serving a certificate for {}", self.host);
        Ok(())
    }
}

/// Reads a certificate from elsewhere.
fn supplied(secret: &Secret) -> Result<Credentials, SecretError> {
    Ok(Credentials {
        certified: secret::certified_key(secret, "tls")?,
        roots: secret::field(secret, "ca.crt")?,
        own_ca: None,
    })
}

/// Returns what is `known`, with whatever is missing or no longer fits made anew.
fn renew(
    known: Option<&Stored>,
    settings: &CertificateSettings,
    now: SystemTime,
) -> Result<Stored> {
    let ca = CertifiedKey::renewed(known.map(|known| &known.ca), now)?;
    let server = match known {
        Some(known) if still_fits(&known.server, &ca, settings, now) => known.server.clone(),
        _ => ca.issue(&settings.host, now, settings.lifetime)?,
    };
    Ok(Stored { ca, server })
}

/// Whether a certificate is in its first half, lasts no longer than it should, and has the name.
fn still_fits(
    server: &CertifiedKey,
    ca: &CertifiedKey,
    settings: &CertificateSettings,
    now: SystemTime,
) -> bool {
    let latest_end = now + settings.lifetime + SKEW;
    matches!(server.is_due(now), Ok(false))
        && matches!(Validity::of(&server.certificate), Ok(validity) if validity.until <= latest_end)
        && pki::verify(&server.certificate, &ca.certificate, &settings.host).is_ok()
}

/// Gives the API server the CA with which it calls the webhook.
///
/// The configuration stays raw JSON: the controller may only update it whole, and a type would
/// drop the fields of a later Kubernetes.
pub(super) async fn publish(api: &Api, name: &str, ca: &str) -> Result<()> {
    let collection = WEBHOOKS.of(None);
    let bundle = Value::from(BASE64_STANDARD.encode(ca));
    let before: Value = api.get(&collection, name).await?;
    let mut after = before.clone();
    let webhooks = after
        .get_mut("webhooks")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    for client in webhooks.filter_map(|webhook| webhook.get_mut("clientConfig")?.as_object_mut()) {
        client.insert("caBundle".into(), bundle.clone());
    }
    if after != before {
        api.replace(&collection, name, &after).await?;
        info!("published the CA in MutatingWebhookConfiguration {name}");
    }
    Ok(())
}

impl Stored {
    /// Reads what the controller has stored. `None` if the Secret is empty.
    fn own(secret: &Secret) -> Result<Option<Self>, SecretError> {
        if !secret::is_filled(secret)? {
            return Ok(None);
        }
        let ca = secret::certified_key(secret, "ca")?;
        Ok(Some(Self {
            ca,
            server: secret::certified_key(secret, "tls")?,
        }))
    }

    /// What the Secret held, according to the keyring. `None` for a supplied certificate.
    fn kept(credentials: &Credentials) -> Option<Self> {
        Some(Self {
            ca: credentials.own_ca.clone()?,
            server: credentials.certified.clone(),
        })
    }

    fn fields(&self) -> [(&str, &str); 4] {
        [
            ("ca.crt", &self.ca.certificate),
            ("ca.key", &self.ca.key),
            ("tls.crt", &self.server.certificate),
            ("tls.key", &self.server.key),
        ]
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 60 * 60);

    fn settings(host: &str) -> CertificateSettings {
        CertificateSettings {
            secret: SecretRef {
                namespace: String::new(),
                name: String::new(),
                owner: SecretOwner::Controller,
            },
            lifetime: 90 * DAY,
            host: host.into(),
            webhook_configuration: None,
        }
    }

    fn made(days_ago: u32) -> Stored {
        renew(
            None,
            &settings("a.b.svc"),
            SystemTime::now() - days_ago * DAY,
        )
        .unwrap()
    }

    #[test]
    fn renews_at_half_life_or_for_a_new_name_and_stays_trusted() {
        for (days_ago, host, same_ca, same_server) in [
            (44, "a.b.svc", true, true),
            (46, "a.b.svc", true, false),
            (1, "c.d.svc", true, false),
            (6 * 365, "a.b.svc", false, false),
            (11 * 365, "a.b.svc", false, false),
        ] {
            let old = made(days_ago);
            let new = renew(Some(&old), &settings(host), SystemTime::now()).unwrap();
            assert_eq!(
                (new.ca == old.ca, new.server == old.server),
                (same_ca, same_server)
            );
            for ca in [&old.ca, &new.ca] {
                pki::verify(&new.server.certificate, &ca.certificate, host).unwrap();
            }
        }
    }

    #[test]
    fn reads_what_it_wrote_and_refuses_the_rest() {
        let stored = made(0);
        let mut data = secret::data(&stored.fields());
        let read = |data| {
            Stored::own(&Secret {
                data,
                ..Secret::default()
            })
        };
        assert!(read(Some(data.clone())).unwrap() == Some(stored));
        assert!(read(None).unwrap().is_none());
        let error = |data| read(Some(data)).err().unwrap().to_string();
        data.insert("format".into(), ByteString("2".into()));
        assert_eq!(
            error(data.clone()),
            "its format is \"2\", and this release reads only 1"
        );
        data.remove("format");
        assert!(error(data).contains("did not write"));
    }
}
