//! What one listener or inbound port does about TLS and the PROXY protocol.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use rustls::pki_types::ServerName;

use crate::core::{
    model::{PortError, ProxyVersion, UnknownName, parse_port},
    yaml::{self, NotBoolean},
};

/// One of a port's settings, under its name on the command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    strum::VariantNames
)]
#[strum(serialize_all = "kebab-case", const_into_str, ascii_case_insensitive)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of::<Self>)]
pub enum Setting {
    TlsCert,
    TlsKey,
    AcceptProxy,
    SendProxy,
    BackendCa,
    BackendName,
    To,
}

/// The settings of one port. As text they are `NAME=VALUE` items between commas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortSettings {
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub accepts_proxy: bool,
    pub sends_proxy: Option<ProxyVersion>,
    pub backend_ca: Option<PathBuf>,
    pub backend_name: Option<String>,
    /// The application's port, where that is not the one that was dialled.
    pub to: Option<u16>,
}

/// One of the pod's ports, with its settings. As text it is `PORT,SETTING...`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InboundPort {
    pub port: u16,
    pub settings: PortSettings,
}

/// Why a port's settings cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PortSettingsError {
    #[error(transparent)]
    Port(#[from] PortError),
    #[error("inbound port {0} is given twice")]
    RepeatedPort(u16),
    #[error(transparent)]
    UnknownSetting(#[from] UnknownName),
    #[error("{0} is given twice")]
    RepeatedSetting(Setting),
    #[error("{0} needs =VALUE")]
    MissingValue(Setting),
    #[error("{setting}: {cause}")]
    InvalidValue {
        setting: Setting,
        cause: SettingValueError,
    },
    #[error("{one} and {other} go together")]
    Unpaired {
        one: &'static str,
        other: &'static str,
    },
    #[error("\"to\" is for inbound ports; a forward's target has its port")]
    ToOnForward,
}

/// Why a text is not a value of its [`Setting`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingValueError {
    #[error("the path is empty")]
    EmptyPath,
    #[error("{0:?} is not a DNS name or an IP address")]
    ServerName(String),
    #[error(transparent)]
    Boolean(#[from] NotBoolean),
    #[error(transparent)]
    ProxyVersion(#[from] UnknownName),
    #[error(transparent)]
    Port(#[from] PortError),
}

impl Setting {
    /// The setting's key in the config file.
    pub fn key(self) -> &'static str {
        match self {
            Self::TlsCert => "tlsCert",
            Self::TlsKey => "tlsKey",
            Self::AcceptProxy => "acceptProxy",
            Self::SendProxy => "sendProxy",
            Self::BackendCa => "backendCa",
            Self::BackendName => "backendName",
            Self::To => "to",
        }
    }
}

impl PortSettings {
    pub fn set(&mut self, setting: Setting, value: &str) -> Result<(), SettingValueError> {
        match setting {
            Setting::TlsCert => self.certificate = Some(parse_path(value)?),
            Setting::TlsKey => self.key = Some(parse_path(value)?),
            Setting::AcceptProxy => self.accepts_proxy = yaml::parse_boolean(value)?,
            Setting::SendProxy => self.sends_proxy = Some(value.parse()?),
            Setting::BackendCa => self.backend_ca = Some(parse_path(value)?),
            Setting::BackendName => self.backend_name = Some(parse_server_name(value)?),
            Setting::To => self.to = Some(parse_port(value)?),
        }
        Ok(())
    }

    /// Takes the settings' relative paths as relative to `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        let paths = [&mut self.certificate, &mut self.key, &mut self.backend_ca];
        for path in paths.into_iter().flatten() {
            *path = folder.join(&path);
        }
    }

    /// Checks that the settings which come in pairs are both there or both absent. `name` spells a
    /// setting as the user has written it.
    pub fn check_pairs(&self, name: fn(Setting) -> &'static str) -> Result<(), PortSettingsError> {
        let unpaired = |one, other| PortSettingsError::Unpaired {
            one: name(one),
            other: name(other),
        };
        if self.certificate.is_some() != self.key.is_some() {
            return Err(unpaired(Setting::TlsCert, Setting::TlsKey));
        }
        if self.backend_ca.is_some() != self.backend_name.is_some() {
            return Err(unpaired(Setting::BackendCa, Setting::BackendName));
        }
        Ok(())
    }

    /// Refuses the setting that only an inbound port may have.
    pub fn check_for_forward(&self) -> Result<(), PortSettingsError> {
        match self.to {
            Some(_) => Err(PortSettingsError::ToOnForward),
            None => Ok(()),
        }
    }
}

/// Indexes inbound ports by their numbers, and refuses a port that is given twice.
pub fn by_port(
    ports: impl IntoIterator<Item = InboundPort>,
) -> Result<BTreeMap<u16, PortSettings>, PortSettingsError> {
    let mut by_port = BTreeMap::new();
    for InboundPort { port, settings } in ports {
        if by_port.contains_key(&port) {
            return Err(PortSettingsError::RepeatedPort(port));
        }
        by_port.insert(port, settings);
    }
    Ok(by_port)
}

impl FromStr for PortSettings {
    type Err = PortSettingsError;

    fn from_str(text: &str) -> Result<Self, PortSettingsError> {
        let mut settings = Self::default();
        let mut seen = Vec::new();
        let items = text.split(',').map(str::trim);
        for item in items.filter(|item| !item.is_empty()) {
            let (name, value) = match item.split_once('=') {
                Some((name, value)) => (name.trim(), Some(value.trim())),
                None => (item, None),
            };
            let setting: Setting = name.parse()?;
            if seen.contains(&setting) {
                return Err(PortSettingsError::RepeatedSetting(setting));
            }
            seen.push(setting);
            let value = match value {
                Some(value) => value,
                None if setting == Setting::AcceptProxy => "true",
                None => return Err(PortSettingsError::MissingValue(setting)),
            };
            settings
                .set(setting, value)
                .map_err(|cause| PortSettingsError::InvalidValue { setting, cause })?;
        }
        settings.check_pairs(<&str>::from)?;
        Ok(settings)
    }
}

/// Writes each setting after a comma, as the flags take them.
impl fmt::Display for PortSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(port) = self.to {
            write!(f, ",{}={port}", Setting::To)?;
        }
        if self.accepts_proxy {
            write!(f, ",{}=true", Setting::AcceptProxy)?;
        }
        if let Some(path) = &self.certificate {
            write!(f, ",{}={}", Setting::TlsCert, path.display())?;
        }
        if let Some(path) = &self.key {
            write!(f, ",{}={}", Setting::TlsKey, path.display())?;
        }
        if let Some(version) = self.sends_proxy {
            write!(f, ",{}={version}", Setting::SendProxy)?;
        }
        if let Some(path) = &self.backend_ca {
            write!(f, ",{}={}", Setting::BackendCa, path.display())?;
        }
        if let Some(name) = &self.backend_name {
            write!(f, ",{}={name}", Setting::BackendName)?;
        }
        Ok(())
    }
}

impl FromStr for InboundPort {
    type Err = PortSettingsError;

    fn from_str(text: &str) -> Result<Self, PortSettingsError> {
        let (port, settings) = text.split_once(',').unwrap_or((text, ""));
        Ok(Self {
            port: parse_port(port.trim())?,
            settings: settings.parse()?,
        })
    }
}

fn parse_path(text: &str) -> Result<PathBuf, SettingValueError> {
    if text.is_empty() {
        return Err(SettingValueError::EmptyPath);
    }
    Ok(text.into())
}

fn parse_server_name(text: &str) -> Result<String, SettingValueError> {
    match ServerName::try_from(text) {
        Ok(_) => Ok(text.to_ascii_lowercase()),
        Err(_) => Err(SettingValueError::ServerName(text.to_owned())),
    }
}
