//! What the controller's Secrets have in common.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{ByteString, api::core::v1::Secret};

use super::authority::CertifiedKey;
use crate::kube::{Api, ApiError, SECRETS};

/// The format of the Secrets that the controller writes, which `docs/certificates.md` describes.
const FORMAT: &str = "1";
/// The key that names the release which wrote a Secret. A Secret without this key is read all the
/// same. Release 0.1 puts a new CA to use with no rotation if the key is missing, so a rollback
/// needs it written.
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

/// Why a Secret's data cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error(
        "it holds data that the controller did not write; to use that, say that it is supplied"
    )]
    Foreign,
    #[error("its format is {0:?}, and this release reads only {FORMAT}")]
    Format(String),
    #[error("it has no {0}")]
    Missing(String),
    #[error("{0} is not text")]
    NotText(String),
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

/// Whether a Secret has data. Data that is not the controller's own is an error, since nothing
/// else is ever overwritten.
pub fn is_filled(secret: &Secret) -> Result<bool, SecretError> {
    let has_data = matches!(&secret.data, Some(data) if !data.is_empty());
    if !has_data {
        return Ok(false);
    }
    match field(secret, "format") {
        Ok(format) if format == FORMAT => Ok(true),
        Ok(format) => Err(SecretError::Format(format)),
        Err(_) => Err(SecretError::Foreign),
    }
}

pub fn field(secret: &Secret, key: &str) -> Result<String, SecretError> {
    let Some(ByteString(bytes)) = secret.data.as_ref().and_then(|data| data.get(key)) else {
        return Err(SecretError::Missing(key.to_owned()));
    };
    String::from_utf8(bytes.clone()).map_err(|_| SecretError::NotText(key.to_owned()))
}

/// Reads `STEM.crt` and `STEM.key`.
pub fn certified_key(secret: &Secret, stem: &str) -> Result<CertifiedKey, SecretError> {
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
