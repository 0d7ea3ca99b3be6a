//! A certificate authority of portwise's own.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::Validity;

const CA_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
/// Certificates begin this much in the past, for peers whose clocks are behind.
pub const SKEW: Duration = Duration::from_secs(60 * 60);

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Pair {
    /// A CA with this key, or with a new one. Its name is always the same, so whoever trusts an
    /// earlier certificate for the key trusts what this one signs.
    pub fn authority(key: Option<&str>, now: SystemTime) -> Result<Self> {
        let key = key.map_or_else(KeyPair::generate, KeyPair::from_pem)?;
        let mut params = params("portwise", now, CA_LIFETIME, Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// A server's certificate from this CA, for a DNS name or an IP address.
    pub fn issue(&self, name: &str, now: SystemTime, lifetime: Duration) -> Result<Self> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let mut params = params("portwise controller", now, lifetime, vec![name.to_owned()])?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }

    /// Whether half of its life is over.
    pub fn is_due(&self, now: SystemTime) -> Result<bool> {
        let Validity { from, until } = Validity::of(&self.certificate)?;
        let lifetime = until.duration_since(from + SKEW).unwrap_or_default();
        Ok(now + lifetime / 2 >= until)
    }
}

fn params(
    subject: &str,
    now: SystemTime,
    lifetime: Duration,
    names: Vec<String>,
) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    (params.not_before, params.not_after) = ((now - SKEW).into(), (now + lifetime).into());
    Ok(params)
}
