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
    /// `None` if the Secret is empty.
    pub keyring: Option<Keyring>,
}

impl<'a> StoredKeyring<'a> {
    pub async fn read(api: &Api, place: &'a SecretRef) -> Result<Self> {
        let secret = match place.get(api).await {
            Err(error) if error.status() == Some(404) => None,
            other => Some(other?),
        };
        let keyring = match &secret {
            Some(secret) => parse(secret).context(place.clone())?,
            None => None,
        };
        Ok(Self {
            place,
            secret,
            keyring,
        })
    }

    /// Stores `keyring`, unless another replica has written since this was read. So of all the
    /// replicas that would take a step of a rotation, only one does.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(text: &str) -> Secret {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn a_recorded_keyring_opens_whole_and_is_written_back_byte_for_byte() {
        let stored = recorded(include_str!(
            "../../../tests/data/stored/1b848d4/portwise-keyring.json"
        ));
        let mesh_ca = recorded(include_str!(
            "../../../tests/data/stored/1b848d4/portwise-mesh-ca.json"
        ));
        let keyring = parse(&stored).unwrap().unwrap();
        assert!(serde_json::to_string(&keyring).unwrap() == secret::field(&stored, FIELD).unwrap());
        assert!(keyring.serving.unwrap().next.is_none());

        // The mesh's CA has a retired root, an active one and a next one.
        let mesh = keyring.mesh.unwrap();
        assert_eq!(mesh.roots().matches("BEGIN CERTIFICATE").count(), 3);
        let next = mesh.next.unwrap();
        assert!(next.credentials.certified == secret::certified_key(&mesh_ca, "ca").unwrap());
        assert_eq!(
            next.deadline.duration_since(next.since).unwrap().as_secs(),
            600
        );
        assert_eq!(
            next.acknowledged,
            [super::super::rotation::pod_key("shop/web-0")].into()
        );
    }
}
