//! The words that every other module shares.

/// Declares a closed enum whose names serve as JSON values, metric labels and log fields alike.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::core::model::UnknownName;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let mut all = Self::ALL.iter().copied();
                let found = all.find(|variant| variant.as_str().eq_ignore_ascii_case(text));
                let Some(variant) = found else {
                    let text = text.to_owned();
                    let known = &[$($text),+];
                    return Err($crate::core::model::UnknownName { text, known });
                };
                Ok(variant)
            }
        }
    };
}
pub(crate) use named_enum;

pub mod app_protocol;
mod capability;
mod connection;
mod fault;
pub(crate) mod knock;
mod limits;
pub(crate) mod mark;
mod mesh;
mod name;
mod port;
mod problem;
pub mod sidecar;
mod target;
mod text;

pub use capability::{Capabilities, ProtocolFeature, RedirectFeature};
pub use connection::{
    Admittance, Balancing, CloseCause, Closer, ConnectError, Direction, Handling, LocalErrorCause,
    MirrorOutcome, OnMismatch, PortHandling, Protocol, Reason, RetryOutcome, Side, Sides,
};
pub use fault::Fault;
pub use limits::Limits;
pub use mesh::{Account, MeshMode, Peer, Plaintext, ProxyVersion, SpiffeId, TlsStatus, TunnelPort};
pub use name::{NameError, UnknownName, is_label, parse_namespace, parse_object_name};
pub use port::{PortError, PortRef, is_port_in, parse_port, port_range, show_port_range};
pub use problem::Problem;
pub use target::{ServiceTarget, Target, TargetError};
pub use text::{printable, shell_word};

/// Locks a mutex, even a poisoned one. No holder of a lock leaves its data half changed, so a panic
/// elsewhere need not spread.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
