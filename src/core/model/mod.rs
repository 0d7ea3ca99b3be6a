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
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|it| it.as_str().eq_ignore_ascii_case(text));
                found.copied().ok_or_else(|| {
                    format!("{text:?} is not one of {}", [$($text),+].join(", "))
                })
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
mod problem;
pub mod sidecar;
mod target;
mod text;

pub use capability::{Capabilities, Capability};
pub use connection::{
    Admittance, Balancing, CloseCause, Closer, ConnectError, Direction, Handling, LocalErrorCause,
    MirrorOutcome, OnMismatch, PortHandling, Protocol, Reason, RetryOutcome, Side, Sides,
};
pub use fault::Fault;
pub use limits::Limits;
pub use mesh::{Account, MeshMode, Peer, Plaintext, ProxyVersion, TlsStatus, TunnelPort};
pub use problem::Problem;
pub use target::{
    PortRef, ServiceTarget, Target, is_label, parse_port, port_range, show_port_range,
};
pub use text::{printable, shell_word};

/// No holder of a lock leaves its data half changed, so a panic elsewhere need not spread.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

// The names that the first release had.
#[doc(hidden)]
pub use self::{ConnectError as Unserved, LocalErrorCause as DenialCause, TlsStatus as Protection};
