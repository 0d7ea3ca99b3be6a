//! What one listener or inbound port does about TLS and the PROXY protocol.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use rustls::pki_types::ServerName;

use crate::core::{
    model::{ProxyVersion, named_enum, parse_port},
    yaml,
};

named_enum! {
    Setting {
        TlsCert = "tls-cert",
        TlsKey = "tls-key",
        AcceptProxy = "accept-proxy",
        SendProxy = "send-proxy",
        BackendCa = "backend-ca",
        BackendName = "backend-name",
        To = "to",
    }
}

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

/// `PORT,SETTING...`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InboundPort(pub u16, pub PortSettings);

impl Setting {
    /// Its key in the config file.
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
    /// Each item is `NAME=VALUE`, or `accept-proxy` alone.
    pub fn read<'a>(items: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let mut edge = Self::default();
        let mut seen = Vec::new();
        for item in items.map(str::trim).filter(|it| !it.is_empty()) {
            let (name, value) = item
                .split_once('=')
                .map_or((item, None), |(name, value)| (name, Some(value.trim())));
            let setting: Setting = name.trim().parse()?;
            if seen.contains(&setting) {
                return Err(format!("{setting} is given twice"));
            }
            seen.push(setting);
            let value = value.or((setting == Setting::AcceptProxy).then_some("true"));
            let set = edge.set(
                setting,
                value.ok_or_else(|| format!("{setting} needs =VALUE"))?,
            );
            set.map_err(|cause| format!("{setting}: {cause}"))?;
        }
        edge.checked(Setting::as_str)
    }

    /// With its paths taken as relative to `folder`.
    pub fn within(mut self, folder: &Path) -> Self {
        for path in [&mut self.certificate, &mut self.key, &mut self.backend_ca]
            .into_iter()
            .flatten()
        {
            *path = folder.join(&path);
        }
        self
    }

    pub fn set(&mut self, setting: Setting, value: &str) -> Result<(), String> {
        let path = || {
            if value.is_empty() {
                Err("the path is empty")
            } else {
                Ok(Some(value.into()))
            }
        };
        match setting {
            Setting::TlsCert => self.certificate = path()?,
            Setting::TlsKey => self.key = path()?,
            Setting::BackendCa => self.backend_ca = path()?,
            Setting::AcceptProxy => self.accepts_proxy = yaml::boolean(value)?,
            Setting::SendProxy => self.sends_proxy = Some(value.parse()?),
            Setting::To => self.to = Some(parse_port(value)?),
            Setting::BackendName => {
                ServerName::try_from(value)
                    .map_err(|_| format!("{value:?} is not a DNS name or an IP address"))?;
                self.backend_name = Some(value.to_ascii_lowercase());
            }
        }
        Ok(())
    }

    /// `name` gives a setting's name as the user writes it.
    pub fn checked(self, name: fn(Setting) -> &'static str) -> Result<Self, String> {
        let pairs = [
            (
                self.certificate.is_some() == self.key.is_some(),
                Setting::TlsCert,
                Setting::TlsKey,
            ),
            (
                self.backend_ca.is_some() == self.backend_name.is_some(),
                Setting::BackendCa,
                Setting::BackendName,
            ),
        ];
        match pairs.into_iter().find(|(is_whole, ..)| !is_whole) {
            Some((_, one, other)) => Err(format!("{} and {} go together", name(one), name(other))),
            None => Ok(self),
        }
    }

    pub fn of_forward(self) -> Result<Self, String> {
        match self.to {
            Some(_) => Err("\"to\" is for inbound ports; a forward's target has its port".into()),
            None => Ok(self),
        }
    }
}

/// Each setting after a comma, as a flag takes them.
impl fmt::Display for PortSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|it| it.display().to_string());
        let all = [
            (Setting::To, self.to.map(|it| it.to_string())),
            (
                Setting::AcceptProxy,
                self.accepts_proxy.then(|| "true".into()),
            ),
            (Setting::TlsCert, path(&self.certificate)),
            (Setting::TlsKey, path(&self.key)),
            (
                Setting::SendProxy,
                self.sends_proxy.map(|it| it.to_string()),
            ),
            (Setting::BackendCa, path(&self.backend_ca)),
            (Setting::BackendName, self.backend_name.clone()),
        ];
        all.iter()
            .try_for_each(|(name, value)| value.iter().try_for_each(|it| write!(f, ",{name}={it}")))
    }
}

impl FromStr for InboundPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut items = text.split(',');
        Ok(Self(
            parse_port(items.next().unwrap_or_default().trim())?,
            PortSettings::read(items)?,
        ))
    }
}

pub fn by_port(
    all: impl IntoIterator<Item = InboundPort>,
) -> Result<BTreeMap<u16, PortSettings>, String> {
    let mut ports = BTreeMap::new();
    for InboundPort(port, edge) in all {
        if ports.insert(port, edge).is_some() {
            return Err(format!("inbound port {port} is given twice"));
        }
    }
    Ok(ports)
}

// The names that the first release had.
#[doc(hidden)]
pub use self::PortSettings as Edge;
