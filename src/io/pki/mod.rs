//! Certificates, and the TLS settings that are made from them.

mod explain;
mod identity;
mod port;
mod request;
mod tickets;
mod unchecked;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
pub use explain::{explain, has_left};
pub use identity::{Identity, ProvenPeer};
pub use port::{Alpn, Origination, Termination};
pub use request::SigningRequest;
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
pub use unchecked::unchecked_connector;

/// Certificates begin this much in the past, for peers whose clocks are behind.
pub const SKEW: Duration = Duration::from_secs(60 * 60);

/// What new connections use. It is replaced whole, so that no open one notices.
pub type Reloadable<T> = Arc<arc_swap::ArcSwapOption<T>>;

/// The times between which a certificate counts.
#[derive(Clone, Copy, Debug)]
pub struct Validity {
    pub from: SystemTime,
    pub until: SystemTime,
}

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    ensure!(!all.is_empty(), "there is no PEM certificate in it");
    Ok(all)
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>> {
    ensure!(
        !pem.contains("ENCRYPTED"),
        "the key has a passphrase; take it off with openssl pkey"
    );
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).context("cannot read the key")
}

pub fn roots(pem: &str) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for root in certificates(pem)? {
        roots.add(root)?;
    }
    Ok(roots.into())
}

pub fn connector(ca: &str) -> Result<TlsConnector> {
    let config = client_builder()
        .with_root_certificates(roots(ca)?)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

pub fn acceptor(chain: &str, key: &str) -> Result<TlsAcceptor> {
    let chain = certificates(chain).context("cannot read the certificate")?;
    let key = private_key(key)?;
    let config = ServerConfig::builder_with_provider(server_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(Arc::new(config.map_err(explain::unfit_pair)?).into())
}

/// Checks `chain` as a client would that trusts `ca` and dials `name`.
pub fn verify(chain: &str, ca: &str, name: &str) -> Result<()> {
    use rustls::client::{WebPkiServerVerifier, danger::ServerCertVerifier};
    let chain = certificates(chain)?;
    let now = rustls::pki_types::UnixTime::now();
    let verifier = WebPkiServerVerifier::builder_with_provider(roots(ca)?, provider()).build()?;
    verifier.verify_server_cert(&chain[0], &chain[1..], &name.try_into()?, &[], now)?;
    Ok(())
}

fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    // The default order begins with P-384, which takes ten times as long as the others.
    provider
        .kx_groups
        .sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
    provider.into()
}

/// A rustls server that has P-384 insists on it, even to a client that has begun with another.
fn server_provider() -> CryptoProvider {
    let mut provider = Arc::unwrap_or_clone(provider());
    provider
        .kx_groups
        .retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    provider
}

fn client_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(provider());
    builder
        .with_safe_default_protocol_versions()
        .expect("the provider has suites for both versions")
}

impl Validity {
    /// The validity of the first certificate in `pem`.
    pub fn of(pem: &str) -> Result<Self> {
        let der = certificates(pem)?.swap_remove(0);
        Ok(Self::within(&x509_parser::parse_x509_certificate(&der)?.1))
    }

    /// The time in which all the certificates in `pem` count.
    pub fn of_chain(pem: &str) -> Result<Self> {
        let mut all = Self::of(pem)?;
        for der in certificates(pem)? {
            let Self { from, until } = Self::within(&x509_parser::parse_x509_certificate(&der)?.1);
            all = Self {
                from: all.from.max(from),
                until: all.until.min(until),
            };
        }
        Ok(all)
    }

    /// Fails unless it counts now. Another clock may be a little ahead.
    pub fn current(self) -> Result<Self> {
        let from = self.from.max(SystemTime::UNIX_EPOCH);
        ensure!(
            from <= SystemTime::now() + SKEW,
            "the certificate is not valid before {}",
            humantime::format_rfc3339_seconds(from)
        );
        let until = humantime::format_rfc3339_seconds(self.until.max(SystemTime::UNIX_EPOCH));
        ensure!(
            SystemTime::now() <= self.until,
            "the certificate expired at {until}"
        );
        Ok(self)
    }

    fn within(certificate: &x509_parser::certificate::X509Certificate) -> Self {
        let validity = certificate.validity();
        Self {
            from: validity.not_before.to_datetime().into(),
            until: validity.not_after.to_datetime().into(),
        }
    }
}
