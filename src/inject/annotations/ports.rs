//! The annotation `portwise.io/ports`. Its syntax is that of `--inbound-port`, but it names Secrets
//! where the flag names files.

use std::collections::{BTreeMap, BTreeSet};

use crate::core::{
    config::port_settings::{self, InboundPort, PortSettings, PortSettingsError, Setting},
    model::{NameError, UnknownName, parse_object_name, sidecar},
};

const TLS_SECRET: &str = "tls-secret";
const BACKEND_CA_SECRET: &str = "backend-ca-secret";
/// The settings that a port may have in the annotation.
const SETTING_NAMES: &[&str] = &[
    TLS_SECRET,
    "accept-proxy",
    "send-proxy",
    BACKEND_CA_SECRET,
    "backend-name",
    "to",
];

/// The keys that are mounted into the proxy's container, by the name of their Secret.
pub type SecretKeys = BTreeMap<String, BTreeSet<&'static str>>;

/// Why a value of `portwise.io/ports` cannot be used, in that annotation's own words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PortsError {
    #[error("{0} names a file; in a pod, give {TLS_SECRET} or {BACKEND_CA_SECRET}")]
    NamesFile(String),
    #[error("{0} is given twice")]
    RepeatedSecret(&'static str),
    #[error("{BACKEND_CA_SECRET} and backend-name go together")]
    UnpairedBackend,
    #[error(transparent)]
    UnknownSetting(UnknownName),
    #[error(transparent)]
    SecretName(#[from] NameError),
    #[error(transparent)]
    Settings(PortSettingsError),
}

/// Reads one port from each line, or from between semicolons, and adds the Secrets that the ports
/// name to `secrets`.
pub fn read(
    text: &str,
    secrets: &mut SecretKeys,
) -> Result<BTreeMap<u16, PortSettings>, PortsError> {
    let mut ports = Vec::new();
    for line in text.split([';', '\n']) {
        if !line.trim().is_empty() {
            ports.push(read_port(line, secrets)?);
        }
    }
    Ok(port_settings::by_port(ports)?)
}

/// Where a Secret's key is mounted, within the sidecar's volume.
pub fn secret_path(secret: &str, key: &str) -> String {
    format!("secrets/{secret}/{key}")
}

/// Replaces each Secret by the files that it will be mounted as, and then reads the line as the flag.
fn read_port(line: &str, secrets: &mut SecretKeys) -> Result<InboundPort, PortsError> {
    let mut items = Vec::new();
    for item in line.split(',') {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let name = name.trim();
        let files: &[_] = match &*name.to_ascii_lowercase() {
            TLS_SECRET => &[(Setting::TlsCert, "tls.crt"), (Setting::TlsKey, "tls.key")],
            BACKEND_CA_SECRET => &[(Setting::BackendCa, "ca.crt")],
            "tls-cert" | "tls-key" | "backend-ca" => {
                return Err(PortsError::NamesFile(name.to_owned()));
            }
            _ => {
                items.push(item.to_owned());
                continue;
            }
        };
        let secret = parse_object_name(value.trim())?;
        for &(setting, key) in files {
            let path = secret_path(&secret, key);
            items.push(format!("{setting}={}/{path}", sidecar::CREDENTIALS));
            secrets.entry(secret.clone()).or_default().insert(key);
        }
    }
    Ok(items.join(",").parse()?)
}

/// Where the flag's error would name a setting for a file, this names the one for a Secret.
impl From<PortSettingsError> for PortsError {
    fn from(error: PortSettingsError) -> Self {
        match error {
            PortSettingsError::UnknownSetting(unknown) => Self::UnknownSetting(UnknownName {
                text: unknown.text,
                known: SETTING_NAMES,
            }),
            PortSettingsError::RepeatedSetting(Setting::TlsCert) => {
                Self::RepeatedSecret(TLS_SECRET)
            }
            PortSettingsError::RepeatedSetting(Setting::BackendCa) => {
                Self::RepeatedSecret(BACKEND_CA_SECRET)
            }
            // One Secret gives both the certificate and the key, so only the backend's pair can be
            // incomplete.
            PortSettingsError::Unpaired { .. } => Self::UnpairedBackend,
            other => Self::Settings(other),
        }
    }
}
