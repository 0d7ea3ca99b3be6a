//! What a route's rule asks for besides a backend: filters, timeouts and retries.
//!
//! Each text here has been checked, also when it comes from the controller, so none can add a line
//! or a word to a head.

use std::{ops::Deref, time::Duration};

use serde::{Deserialize, Serialize};

use super::http_route::BackendRef;
use crate::core::model::named_enum;

/// Declares a text that only holds bytes for which `$is_allowed` is true.
macro_rules! checked_text {
    ($(#[$meta:meta])* $name:ident, $what:literal, $is_allowed:expr) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Box<str>);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let is_allowed: fn(&str) -> bool = $is_allowed;
                match is_allowed(&text) {
                    true => Ok(Self(text.into())),
                    false => Err(format!("{text:?} is not {}", $what)),
                }
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }
    };
}

checked_text!(
    /// A field's name, or a method.
    Token,
    "a field's name",
    |text| !text.is_empty() && text.bytes().all(crate::core::wire::http1::is_token)
);
checked_text!(FieldValue, "a field's value", |text| {
    text.bytes()
        .all(|byte| byte == b'\t' || !byte.is_ascii_control())
});
checked_text!(
    /// It may have a port.
    Hostname,
    "a host's name",
    |text| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
        !text.is_empty() && text.bytes().all(is_allowed)
    }
);
checked_text!(
    /// It may be empty.
    PathText,
    "a path that begins with / and is percent-encoded",
    |text| {
        let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"?#\"<>`".contains(&byte);
        (text.is_empty() || text.starts_with('/')) && text.bytes().all(is_allowed)
    }
);
checked_text!(
    /// A query or a fragment, without its `?` or `#`.
    SuffixText,
    "a percent-encoded query or fragment",
    |text| text.bytes().all(|byte| byte.is_ascii_graphic() && !b"#\"<>`".contains(&byte))
);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Filter {
    RequestHeaders(HeaderModifier),
    ResponseHeaders(HeaderModifier),
    Redirect(Redirect),
    Rewrite(Rewrite),
    Mirror(Mirror),
    Cors(Box<Cors>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeaderModifier {
    pub remove: Vec<Token>,
    pub set: Vec<Field>,
    pub add: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: Token,
    pub value: FieldValue,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redirect {
    pub scheme: Option<Scheme>,
    pub hostname: Option<Hostname>,
    pub port: Option<u16>,
    pub path: Option<PathModifier>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<SuffixText>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fragment: Option<SuffixText>,
    pub status: u16,
}

named_enum! {
    Scheme {
        Http = "http",
        Https = "https",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrite {
    pub hostname: Option<Hostname>,
    pub path: Option<PathModifier>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<SuffixText>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PathModifier {
    Full(PathText),
    /// It replaces the prefix that has matched.
    Prefix(PathText),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    pub backend: BackendRef,
    pub numerator: u32,
    pub denominator: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cors {
    /// In lower case. Each is `*`, or a scheme and a host that may begin with `*`.
    pub origins: Vec<Box<str>>,
    pub allows_credentials: bool,
    pub methods: Vec<Token>,
    pub headers: Vec<Token>,
    pub exposed: Vec<Token>,
    pub max_age: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    /// For the whole exchange, with all its retries.
    pub request: Option<Duration>,
    /// For each attempt.
    pub backend_request: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// The statuses that call for one. A lost connection and a timeout always do.
    pub codes: Vec<u16>,
    /// How many may follow the first attempt.
    pub attempts: u8,
    pub backoff: Duration,
}

impl Filter {
    pub fn mirror(&self) -> Option<&Mirror> {
        if let Self::Mirror(mirror) = self {
            Some(mirror)
        } else {
            None
        }
    }

    pub fn cors(&self) -> Option<&Cors> {
        if let Self::Cors(cors) = self {
            Some(cors)
        } else {
            None
        }
    }
}

impl Timeouts {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

impl Scheme {
    pub fn usual_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}
