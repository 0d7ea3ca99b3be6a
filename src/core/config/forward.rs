//! A `--forward` listener.

use std::{net::SocketAddr, str::FromStr};

use super::{
    port_settings::{PortSettings, PortSettingsError},
    values::{ValueError, listen_address},
};
use crate::core::model::{Target, TargetError};

/// A listener and where its connections go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forward {
    pub listen: SocketAddr,
    pub target: Target,
    pub settings: PortSettings,
}

/// Why a text is not `LISTEN=TARGET[,SETTING...]`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForwardError {
    #[error("expected LISTEN=TARGET")]
    NoTarget,
    #[error(transparent)]
    Listen(#[from] ValueError),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    Settings(#[from] PortSettingsError),
}

impl FromStr for Forward {
    type Err = ForwardError;

    fn from_str(text: &str) -> Result<Self, ForwardError> {
        let (listen, rest) = text.split_once('=').ok_or(ForwardError::NoTarget)?;
        let (target, settings) = rest.split_once(',').unwrap_or((rest, ""));
        let forward = Self {
            listen: listen_address(listen.trim())?,
            target: target.trim().parse()?,
            settings: settings.parse()?,
        };
        forward.settings.check_for_forward()?;
        Ok(forward)
    }
}
