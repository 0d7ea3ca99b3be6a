//! What the controller's Secrets have in common.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{ByteString, api::core::v1::Secret};

use super::authority::CertifiedKey;
use crate::kube::{Api, ApiError, SECRETS};

/// Of the Secrets that the controller writes. `docs/certificates.md` describes it.
const FORMAT: &str = "1";
/// The first release does not write this key.
const WRITER: &str = "written-by";

/// Where a Secret is, and who fills it.
#[derive(Clone)]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
    pub owner: SecretOwner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecretOwner {
    Controller,
    /// Someone else, such as cert-manager. The controller only reads it.
    Supplier,
}

impl SecretRef {
    pub async fn get(&self, api: &Api) -> Result<Secret, ApiError> {
        api.get(&SECRETS.of(Some(&self.namespace)), &self.name)
            .await
    }

    /// Replaces all the data of `secret`, unless that has changed since it was read.
    pub async fn store(
        &self,
        api: &Api,
        mut secret: Secret,
        fields: &[(&str, &str)],
    ) -> Result<(), ApiError> {
        secret.data = Some(data(fields));
        api.replace(&SECRETS.of(Some(&self.namespace)), &self.name, &secret)
            .await?;
        Ok(())
    }
}

impl fmt::Display for SecretRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret {}/{}", self.namespace, self.name)
    }
}

/// Whether a Secret has data. It fails if that is not the controller's own, since nothing else is
/// ever overwritten.
pub fn is_filled(secret: &Secret) -> Result<bool> {
    if secret.data.as_ref().is_none_or(BTreeMap::is_empty) {
        return Ok(false);
    }
    let Ok(format) = field(secret, "format") else {
        bail!(
            "it holds data that the controller did not write; to use that, say that it is supplied"
        );
    };
    ensure!(
        format == FORMAT,
        "its format is {format:?}, and this release reads only {FORMAT}"
    );
    Ok(true)
}

pub fn is_of_first_release(secret: &Secret) -> bool {
    field(secret, "format").is_ok() && field(secret, WRITER).is_err()
}

pub fn field(secret: &Secret, key: &str) -> Result<String> {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    let ByteString(bytes) = value.with_context(|| format!("it has no {key}"))?;
    String::from_utf8(bytes.clone()).with_context(|| format!("{key} is not text"))
}

/// Reads `STEM.crt` and `STEM.key`.
pub fn certified_key(secret: &Secret, stem: &str) -> Result<CertifiedKey> {
    Ok(CertifiedKey {
        certificate: field(secret, &format!("{stem}.crt"))?,
        key: field(secret, &format!("{stem}.key"))?,
    })
}

/// Makes a Secret's data of these fields and the format.
pub fn data(fields: &[(&str, &str)]) -> BTreeMap<String, ByteString> {
    let all = fields
        .iter()
        .chain(&[("format", FORMAT), (WRITER, env!("CARGO_PKG_VERSION"))]);
    all.map(|&(key, text)| (key.to_owned(), ByteString(text.into())))
        .collect()
}
