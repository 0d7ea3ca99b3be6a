//! Whether a connection is in use, which decides whether the drain waits for it.

use std::time::Duration;

use crate::core::model::Side;

/// How long the drain waits for a connection on which neither side has spoken. A first message may
/// be on its way.
pub const SILENT_CLIENT_GRACE: Duration = Duration::from_millis(250);
/// How long the drain waits for the client to answer a server's greeting.
const GREETED_CLIENT_GRACE: Duration = Duration::from_secs(2);
/// A server that goes on speaking for longer than this is no greeter: it feeds a listening client.
const LONGEST_GREETING_MILLIS: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Silent,
    /// Only the server has spoken, from this age of the connection on.
    Greeted {
        at_millis: u32,
    },
    InUse,
}

impl Usage {
    /// Notes bytes from `from`. `age` gives the connection's age, and is seldom called.
    pub fn saw(&mut self, from: Side, age: impl FnOnce() -> Duration) {
        let millis = || u32::try_from(age().as_millis()).unwrap_or(u32::MAX);
        *self = match (*self, from) {
            (Self::InUse, _) | (_, Side::Client) => Self::InUse,
            (Self::Silent, Side::Server) => Self::Greeted {
                at_millis: millis(),
            },
            (Self::Greeted { at_millis }, Side::Server) => {
                let is_feed = millis().saturating_sub(at_millis) > LONGEST_GREETING_MILLIS;
                if is_feed { Self::InUse } else { *self }
            }
        };
    }

    /// How long the drain waits for the client's first byte, if it has sent none.
    pub fn grace(self) -> Option<Duration> {
        match self {
            Self::Silent => Some(SILENT_CLIENT_GRACE),
            Self::Greeted { .. } => Some(GREETED_CLIENT_GRACE),
            Self::InUse => None,
        }
    }
}
