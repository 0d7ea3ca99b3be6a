//! A destination as a user types it.

use std::{fmt, net::SocketAddr, str::FromStr};

use super::{
    name::is_label,
    port::{PortError, PortRef},
};

/// `IP:PORT` or `SERVICE[.NAMESPACE]:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Address(SocketAddr),
    Service(ServiceTarget),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceTarget {
    pub name: String,
    pub namespace: Option<String>,
    pub port: PortRef,
}

/// Why a text is not a [`Target`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("{0:?} is not IP:PORT or SERVICE[.NAMESPACE]:PORT")]
    Malformed(String),
    #[error("host names are not resolved: write 127.0.0.1 or [::1]")]
    Localhost,
    #[error(transparent)]
    Port(#[from] PortError),
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let malformed = || TargetError::Malformed(text.to_owned());
        let lower = text.to_ascii_lowercase();
        let (host, port) = lower.rsplit_once(':').ok_or_else(malformed)?;
        let port = port.parse()?;
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Self::Address(address));
        }
        if host == "localhost" {
            return Err(TargetError::Localhost);
        }
        let labels: Vec<_> = host.split('.').collect();
        match labels[..] {
            [name] if is_label(name) => Ok(Self::Service(ServiceTarget {
                name: name.to_owned(),
                namespace: None,
                port,
            })),
            [name, namespace] | [name, namespace, "svc", ..]
                if is_label(name) && is_label(namespace) =>
            {
                Ok(Self::Service(ServiceTarget {
                    name: name.to_owned(),
                    namespace: Some(namespace.to_owned()),
                    port,
                }))
            }
            _ => Err(malformed()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let service = match self {
            Self::Address(address) => return address.fmt(f),
            Self::Service(service) => service,
        };
        f.write_str(&service.name)?;
        if let Some(namespace) = &service.namespace {
            write!(f, ".{namespace}")?;
        }
        write!(f, ":{}", service.port)
    }
}

#[cfg(test)]
mod tests {
    use super::Target;

    #[test]
    fn reads_what_people_type() {
        for (typed, read) in [
            ("10.0.0.1:80", "10.0.0.1:80"),
            ("[::1]:80", "[::1]:80"),
            ("Kafka:External", "kafka:external"),
            ("kafka.prod:9092", "kafka.prod:9092"),
            ("kafka.prod.svc.cluster.local:9092", "kafka.prod:9092"),
        ] {
            assert_eq!(typed.parse::<Target>().unwrap().to_string(), read);
        }
    }

    #[test]
    fn refuses_the_rest() {
        for typed in [
            "kafka",
            "kafka:",
            ":80",
            "kafka:0",
            "kafka:65536",
            "kafka:-1",
            "10.0.0.1:0",
            "10.0.0.256:80",
            "10.0.0.1:http",
            "::1:80",
            "www.example.com:80",
            "localhost:80",
        ] {
            assert!(typed.parse::<Target>().is_err(), "{typed}");
        }
    }
}
