//! What one forward or inbound port does about TLS and the PROXY protocol.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;

use crate::{
    core::{
        config::port_settings::PortSettings,
        decide::{Decider, ListenerTls, Overrides},
        model::ProxyVersion,
        wire::proxy_header::{self, Ends},
    },
    io::pki::{Origination, Reloadable, Termination},
    proxy::{
        connect::Preamble,
        control::{CertificateFiles, Loaded},
    },
};

/// A port's settings, with its certificates loaded. The default leaves connections as they are.
#[derive(Default)]
pub struct PortConfig {
    termination: Option<Reloadable<Termination>>,
    origination: Option<Reloadable<Origination>>,
    pub(super) accepts_proxy_header: bool,
    sends_proxy_header: Option<ProxyVersion>,
    application_port: Option<u16>,
}

impl PortConfig {
    /// Loads the files that `settings` name. `label` stands for the port in the metrics.
    pub fn load(
        settings: &PortSettings,
        label: &str,
        files: &mut CertificateFiles,
    ) -> Result<Self> {
        let mut config = Self {
            accepts_proxy_header: settings.accepts_proxy,
            sends_proxy_header: settings.sends_proxy,
            application_port: settings.to,
            ..Self::default()
        };
        if let (Some(certificate), Some(key)) = (&settings.certificate, &settings.key) {
            let paths = [certificate.clone(), key.clone()];
            config.termination = Some(files.add(label, paths, |[chain, key]| {
                let termination = Termination::new(chain, key)?;
                Ok(Loaded {
                    expires: Some(termination.expires),
                    value: termination,
                })
            })?);
        }
        if let (Some(ca), Some(name)) = (&settings.backend_ca, settings.backend_name.clone()) {
            config.origination = Some(files.add(label, [ca.clone()], move |[ca]| {
                Ok(Loaded {
                    value: Origination::new(ca, &name)?,
                    expires: None,
                })
            })?);
        }
        Ok(config)
    }

    pub fn terminates_tls(&self) -> bool {
        self.termination.is_some()
    }

    /// Decides for this port's clients.
    pub fn decider<'a>(&self, overrides: &'a Overrides) -> Decider<'a> {
        let tls = match (&self.termination, &self.origination) {
            (None, _) => ListenerTls::Passthrough,
            (Some(_), None) => ListenerTls::Terminate,
            (Some(_), Some(_)) => ListenerTls::Reencrypt,
        };
        Decider { overrides, tls }
    }

    /// Where the application is for a client that has dialled this port.
    pub fn application_address(&self, dialled: SocketAddr) -> SocketAddr {
        SocketAddr::new(
            dialled.ip(),
            self.application_port.unwrap_or(dialled.port()),
        )
    }

    /// What this port's backend gets first. `ends` gives what a PROXY header is to name.
    pub fn preamble(&self, ends: impl FnOnce() -> Ends) -> Preamble {
        let header = self
            .sends_proxy_header
            .map(|version| proxy_header::write(version, ends()));
        Preamble {
            proxy_header: header.map(Into::into),
            tls: self.origination.clone(),
        }
    }

    pub(super) fn has_handshake(&self) -> bool {
        self.accepts_proxy_header || self.terminates_tls()
    }

    pub(super) fn termination(&self) -> Option<Arc<Termination>> {
        self.termination.as_ref()?.load_full()
    }
}
