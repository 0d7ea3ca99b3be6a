//! What a route's rule asks for: backends, filters, timeouts and retries.
//!
//! Each text here has been checked, also when it comes from the controller, so none can add a line
//! or a word to a head.

use std::{fmt, ops::Deref, str::FromStr, time::Duration};

use super::name::Name;
use crate::core::model::UnknownName;

/// A text that may not stand in an HTTP head where a route would put it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct InvalidText {
    text: String,
    expected: &'static str,
}

/// Declares a type that holds only texts for which `$is_allowed` is true.
macro_rules! checked_text {
    ($(#[$meta:meta])* $name:ident, $expected:literal, $is_allowed:expr) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name {
            text: Box<str>,
        }

        impl FromStr for $name {
            type Err = InvalidText;

            fn from_str(text: &str) -> Result<Self, InvalidText> {
                let is_allowed: fn(&str) -> bool = $is_allowed;
                if !is_allowed(text) {
                    return Err(InvalidText {
                        text: text.to_owned(),
                        expected: $expected,
                    });
                }
                Ok(Self { text: text.into() })
            }
        }


        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.text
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
    /// A host's name, with or without a port.
    Hostname,
    "a host's name",
    |text| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
        !text.is_empty() && text.bytes().all(is_allowed)
    }
);
checked_text!(
    /// A percent-encoded path, which may be empty.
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

/// An entry of a rule's `backendRefs`, or the target of a mirror.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackendRef {
    pub name: Name,
    /// The backend's kind, if that is not Service.
    pub other_kind: Option<Box<str>>,
    pub port: Option<u16>,
    pub weight: u32,
    pub filters: Vec<Filter>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    RequestHeaders(HeaderModifier),
    ResponseHeaders(HeaderModifier),
    Redirect(Redirect),
    Rewrite(Rewrite),
    Mirror(Mirror),
    Cors(Box<Cors>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeaderModifier {
    pub remove: Vec<Token>,
    pub set: Vec<Field>,
    pub add: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: Token,
    pub value: FieldValue,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirect {
    pub scheme: Option<Scheme>,
    pub hostname: Option<Hostname>,
    pub port: Option<u16>,
    pub path: Option<PathModifier>,
    pub query: Option<SuffixText>,
    pub fragment: Option<SuffixText>,
    pub status: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    strum::VariantNames
)]
#[strum(serialize_all = "kebab-case", const_into_str, ascii_case_insensitive)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of::<Self>)]
pub enum Scheme {
    Http,
    Https,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewrite {
    pub hostname: Option<Hostname>,
    pub path: Option<PathModifier>,
    pub query: Option<SuffixText>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathModifier {
    Full(PathText),
    /// Replaces the prefix that has matched.
    Prefix(PathText),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror {
    pub backend: BackendRef,
    pub numerator: u32,
    pub denominator: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cors {
    /// Each origin is in lower case, and is `*`, or a scheme and a host that may begin with `*`.
    pub origins: Vec<Box<str>>,
    pub allows_credentials: bool,
    pub methods: Vec<Token>,
    pub headers: Vec<Token>,
    pub exposed: Vec<Token>,
    pub max_age: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    /// The limit for the whole exchange, with all its retries.
    pub request: Option<Duration>,
    /// The limit for each attempt.
    pub backend_request: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retry {
    /// The statuses that call for a retry. A lost connection and a timeout always do.
    pub codes: Vec<u16>,
    /// How many attempts may follow the first.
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

/// Writes `NAMESPACE/NAME:PORT`.
impl fmt::Display for BackendRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(f, "{}:{port}", self.name),
            None => self.name.fmt(f),
        }
    }
}
