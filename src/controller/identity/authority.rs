//! A certificate authority of portwise's own.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use rustls::pki_types::PrivateKeyDer;
use serde::{Deserialize, Serialize};

use crate::io::pki::{SKEW, Validity, private_key};

const CA_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertifiedKey {
    pub certificate: String,
    pub key: String,
}

impl CertifiedKey {
    /// Makes a CA with this key, or with a new one. Its name is always the same, so whoever trusts
    /// an earlier certificate for the key trusts what this one signs.
    pub fn authority(key: Option<&str>, now: SystemTime) -> Result<Self> {
        let key = match key {
            Some(pem) => key_pair(pem)?,
            None => KeyPair::generate()?,
        };
        let mut params = params("portwise", now, CA_LIFETIME, Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Returns the CA that is `known`, unless that is half over or there is none. The key stays, so
    /// that running sidecars go on trusting it.
    pub fn renewed(known: Option<&Self>, now: SystemTime) -> Result<Self> {
        match known {
            Some(ca) if !ca.is_due(now)? => Ok(ca.clone()),
            _ => Self::authority(known.map(|ca| &*ca.key), now),
        }
    }

    /// Issues a server's certificate from this CA, for a DNS name or an IP address.
    pub fn issue(&self, name: &str, now: SystemTime, lifetime: Duration) -> Result<Self> {
        let issuer = self.issuer()?;
        let lifetime = self.at_most(now, lifetime)?;
        let mut params = params("portwise controller", now, lifetime, vec![name.to_owned()])?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Self {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Signs a sidecar's certificate with this CA. Of the request, only the key is taken.
    pub fn sign(
        &self,
        request: &str,
        spiffe_id: &str,
        now: SystemTime,
        lifetime: Duration,
    ) -> Result<String> {
        let mut request = CertificateSigningRequestParams::from_pem(request)
            .context("cannot read the request")?;
        let lifetime = self.at_most(now, lifetime)?;
        let mut params = params("portwise sidecar", now, lifetime, Vec::new())?;
        params.subject_alt_names = vec![SanType::URI(spiffe_id.try_into()?)];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        params.use_authority_key_identifier_extension = true;
        request.params = params;
        Ok(request.signed_by(&self.issuer()?)?.pem())
    }

    /// Cuts a leaf's `lifetime` short, so that it does not outlive this CA or one above it.
    fn at_most(&self, now: SystemTime, lifetime: Duration) -> Result<Duration> {
        let left = Validity::of_chain(&self.certificate)?
            .until
            .duration_since(now);
        Ok(left.context("the CA has expired")?.min(lifetime))
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        let key = key_pair(&self.key)?;
        Ok(Issuer::from_ca_cert_pem(&self.certificate, key)?)
    }

    /// Whether half of the certificate's life is over.
    pub fn is_due(&self, now: SystemTime) -> Result<bool> {
        let Validity { from, until } = Validity::of(&self.certificate)?;
        let lifetime = until.duration_since(from + SKEW).unwrap_or_default();
        Ok(now + lifetime / 2 >= until)
    }
}

fn key_pair(pem: &str) -> Result<KeyPair> {
    let PrivateKeyDer::Pkcs8(key) = private_key(pem)? else {
        bail!("the CA's key must be in PKCS #8, which begins with BEGIN PRIVATE KEY");
    };
    KeyPair::try_from(&key).context("cannot read the CA's key")
}

fn params(
    subject: &str,
    now: SystemTime,
    lifetime: Duration,
    names: Vec<String>,
) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = (now - SKEW).into();
    params.not_after = (now + lifetime).into();
    Ok(params)
}
