//! Says why a handshake failed, in terms of what can be fixed.

use std::{
    io,
    time::{Duration, SystemTime},
};

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};

const UNSUPPORTED_VERSION: &str = "UnsupportedCertVersion";
const OLD_FORMAT: &str = "the certificate is X.509 version 1; make it with a subjectAltName";

/// Why a certificate and a key cannot be served.
pub(super) fn unfit_pair(error: Error) -> anyhow::Error {
    anyhow::anyhow!(match &error {
        Error::InconsistentKeys(_) =>
            "the key does not fit the certificate, which must be the first in its file".to_owned(),
        Error::InvalidCertificate(why) if is_webpki_error(why, UNSUPPORTED_VERSION) =>
            OLD_FORMAT.to_owned(),
        Error::InvalidCertificate(why) => format!("the certificate cannot be used: {why}"),
        _ => format!(
            "the key must be RSA of 2,048 to 8,192 bits, P-256, P-384, P-521 or Ed25519 ({error})"
        ),
    })
}

/// Whether `error` is webpki's error of this `name`. rustls hands some on in no other form.
fn is_webpki_error(error: &Certificate, name: &str) -> bool {
    matches!(error, Certificate::Other(other) if format!("{other:?}").contains(name))
}

/// Whether the peer has only gone away, as a health check does.
pub fn has_left(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

/// Says why a TLS handshake has failed. The words are about the peer, and follow its name.
pub fn explain(error: &io::Error) -> String {
    let Some(error) = error.get_ref().and_then(|cause| cause.downcast_ref()) else {
        return match error.kind() {
            io::ErrorKind::UnexpectedEof => "it closed the connection during the handshake".into(),
            _ => error.to_string(),
        };
    };
    let cause = match error {
        Error::InvalidCertificate(Certificate::ExpiredContext { not_after, .. }) => {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(not_after.as_secs());
            return format!(
                "its certificate expired at {}",
                humantime::format_rfc3339_seconds(time)
            );
        }
        Error::InvalidCertificate(Certificate::Expired) => "its certificate expired",
        Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            "its certificate is not signed by the CA that is trusted here"
        }
        Error::InvalidCertificate(why) if is_webpki_error(why, UNSUPPORTED_VERSION) => OLD_FORMAT,
        Error::InvalidCertificate(why) if is_webpki_error(why, "CaUsedAsEndEntity") => {
            "its certificate is a CA's; a self-signed one needs basicConstraints=CA:FALSE"
        }
        // The names are the peer's own words.
        Error::InvalidCertificate(why) => {
            return format!(
                "its certificate is refused: {}",
                why.to_string().replace(char::is_control, "?")
            );
        }
        Error::NoCertificatesPresented => "it showed no certificate",
        Error::NoApplicationProtocol => {
            "its ALPN offers nothing that the port is declared to speak"
        }
        Error::InvalidMessage(_) => "what it sent is not TLS",
        Error::AlertReceived(Alert::UnknownCA | Alert::DecryptError) => {
            "it does not trust the CA that signed the certificate shown to it"
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "it says that the certificate shown to it has expired"
        }
        Error::AlertReceived(Alert::BadCertificate | Alert::CertificateUnknown) => {
            "it refuses the certificate shown to it, perhaps for its name"
        }
        Error::AlertReceived(Alert::CertificateRequired) => "it wants a client certificate",
        Error::AlertReceived(Alert::NoApplicationProtocol) => {
            "it does not speak the HTTP version that the port declares"
        }
        other => return other.to_string(),
    };
    cause.to_owned()
}
