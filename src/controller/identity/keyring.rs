//! The Secret in which the controller keeps the CAs that are in use.
//!
//! No chart has it, so nothing that Helm, Argo CD or Flux do can empty or delete it.

use anyhow::{Context, Result};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};

use super::{
    rotation::Rotation,
    secret::{self, SecretRef},
};
use crate::kube::{Api, SECRETS};

const FIELD: &str = "keyring.json";

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    pub serving: Option<Rotation>,
    pub mesh: Option<Rotation>,
}

/// The Secret, as it was read.
pub struct StoredKeyring<'a> {
    place: &'a SecretRef,
    /// `None` if there is no such Secret yet.
    secret: Option<Secret>,
    /// `None` if it is empty.
    pub keyring: Option<Keyring>,
}

impl<'a> StoredKeyring<'a> {
    pub async fn read(api: &Api, place: &'a SecretRef) -> Result<Self> {
        let secret = match place.get(api).await {
            Err(error) if error.status() == Some(404) => None,
            other => Some(other?),
        };
        let keyring = secret
            .as_ref()
            .map(parse)
            .transpose()
            .context(place.clone())?
            .flatten();
        Ok(Self {
            place,
            secret,
            keyring,
        })
    }

    /// Stores `keyring`, unless another replica has written since this was read. So of all that
    /// would take a step of a rotation, one does.
    pub async fn write(self, api: &Api, keyring: &Keyring) -> Result<()> {
        if self.keyring.as_ref() == Some(keyring) {
            return Ok(());
        }
        let fields = [(FIELD, &*serde_json::to_string(keyring)?)];
        if let Some(secret) = self.secret {
            return Ok(self.place.store(api, secret, &fields).await?);
        }
        let metadata = ObjectMeta {
            name: Some(self.place.name.clone()),
            ..ObjectMeta::default()
        };
        let secret = Secret {
            metadata,
            data: Some(secret::data(&fields)),
            ..Secret::default()
        };
        api.create(&SECRETS.of(Some(&self.place.namespace)), &secret)
            .await?;
        Ok(())
    }
}

fn parse(secret: &Secret) -> Result<Option<Keyring>> {
    if !secret::is_filled(secret)? {
        return Ok(None);
    }
    serde_json::from_str(&secret::field(secret, FIELD)?)
        .with_context(|| format!("cannot read {FIELD}"))
}
