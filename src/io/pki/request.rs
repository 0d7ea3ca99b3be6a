//! A sidecar's request for its certificate.

use anyhow::Result;
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};

/// A certificate signing request (PKCS #10) and its private key, both in PEM.
pub struct SigningRequest {
    pub pem: String,
    pub key: String,
}

impl SigningRequest {
    /// Makes a request for a new key. The request names no identity: the CA takes that from the
    /// token.
    pub fn generate() -> Result<Self> {
        // rcgen's default is P-384, whose signatures cost each handshake several times as much.
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let request = CertificateParams::default().serialize_request(&key)?;
        Ok(Self {
            pem: request.pem()?,
            key: key.serialize_pem(),
        })
    }
}
