//! Reads private keys.

use anyhow::{Context, Result, ensure};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject};

/// What precedes the seed of an Ed25519 key in PKCS #8 (RFC 8410, section 7).
const ED25519_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// What precedes the seed in a key that ring 0.16 has written, for rcgen among others. The public
/// key that follows the seed has a wrong tag, which AWS-LC refuses.
const OLD_RING_PREFIX: &[u8] = b"\x30\x53\x02\x01\x01\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const SEED_SIZE: usize = 32;

/// Reads the first key in `pem`, which may be in PKCS #8, PKCS #1 or SEC 1.
pub fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>> {
    ensure!(
        !pem.contains("ENCRYPTED"),
        "the key has a passphrase; take it off with openssl pkey"
    );
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).context("cannot read the key")?;
    if let Some(rest) = key.secret_der().strip_prefix(OLD_RING_PREFIX)
        && let Some(seed) = rest.get(..SEED_SIZE)
    {
        return Ok(PrivatePkcs8KeyDer::from([ED25519_PREFIX, seed].concat()).into());
    }
    Ok(key)
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use rcgen::{CertificateParams, KeyPair, PKCS_ED25519};

    use super::*;

    #[test]
    fn an_ed25519_key_from_an_old_ring_is_served() {
        let seed = [7; SEED_SIZE];
        let standard = PrivatePkcs8KeyDer::from([ED25519_PREFIX, &seed].concat());
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&standard, &PKCS_ED25519).unwrap();
        let certificate = CertificateParams::default().self_signed(&key).unwrap();
        let old = [
            OLD_RING_PREFIX,
            &seed,
            b"\xa1\x23\x03\x21\x00",
            key.public_key_raw(),
        ]
        .concat();
        let old = BASE64_STANDARD.encode(old);
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{old}\n-----END PRIVATE KEY-----\n");
        assert!(crate::io::pki::acceptor(&certificate.pem(), &pem).is_ok());
    }
}
