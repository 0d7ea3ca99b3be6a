//! A rule's backends and filters on the wire. Each text is checked again when it is decoded.

use std::{ops::Deref, str::FromStr};

use serde::{Deserialize, Serialize};

use super::name::Name;
use crate::core::catalog::route_filter::{self as catalog, InvalidText};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendRef {
    name: Name,
    other_kind: Option<Box<str>>,
    port: Option<u16>,
    weight: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    filters: Vec<Filter>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Filter {
    RequestHeaders(HeaderModifier),
    ResponseHeaders(HeaderModifier),
    Redirect(Redirect),
    Rewrite(Rewrite),
    Mirror(Mirror),
    Cors(Cors),
}

#[derive(Serialize, Deserialize)]
pub struct HeaderModifier {
    remove: Vec<String>,
    set: Vec<Field>,
    add: Vec<Field>,
}

#[derive(Serialize, Deserialize)]
struct Field {
    name: String,
    value: String,
}

#[derive(Serialize, Deserialize)]
pub struct Redirect {
    scheme: Option<Scheme>,
    hostname: Option<String>,
    port: Option<u16>,
    path: Option<PathModifier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fragment: Option<String>,
    status: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Scheme {
    Http,
    Https,
}

#[derive(Serialize, Deserialize)]
pub struct Rewrite {
    hostname: Option<String>,
    path: Option<PathModifier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum PathModifier {
    Full(String),
    Prefix(String),
}

#[derive(Serialize, Deserialize)]
pub struct Mirror {
    backend: BackendRef,
    numerator: u32,
    denominator: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cors {
    origins: Vec<Box<str>>,
    allows_credentials: bool,
    methods: Vec<String>,
    headers: Vec<String>,
    exposed: Vec<String>,
    max_age: u32,
}

/// Turns each of `items` into its type of the catalog.
pub fn decode_all<W, T: TryFrom<W>>(items: Vec<W>) -> Result<Vec<T>, T::Error> {
    items.into_iter().map(T::try_from).collect()
}

impl From<&catalog::BackendRef> for BackendRef {
    fn from(backend: &catalog::BackendRef) -> Self {
        Self {
            name: (&backend.name).into(),
            other_kind: backend.other_kind.clone(),
            port: backend.port,
            weight: backend.weight,
            filters: backend.filters.iter().map(Filter::from).collect(),
        }
    }
}

impl TryFrom<BackendRef> for catalog::BackendRef {
    type Error = InvalidText;

    fn try_from(backend: BackendRef) -> Result<Self, InvalidText> {
        Ok(Self {
            name: backend.name.into(),
            other_kind: backend.other_kind,
            port: backend.port,
            weight: backend.weight,
            filters: decode_all(backend.filters)?,
        })
    }
}

impl From<&catalog::Filter> for Filter {
    fn from(filter: &catalog::Filter) -> Self {
        match filter {
            catalog::Filter::RequestHeaders(modifier) => Self::RequestHeaders(modifier.into()),
            catalog::Filter::ResponseHeaders(modifier) => Self::ResponseHeaders(modifier.into()),
            catalog::Filter::Redirect(redirect) => Self::Redirect(Redirect {
                scheme: redirect.scheme.map(|scheme| match scheme {
                    catalog::Scheme::Http => Scheme::Http,
                    catalog::Scheme::Https => Scheme::Https,
                }),
                hostname: redirect.hostname.as_ref().map(text),
                port: redirect.port,
                path: redirect.path.as_ref().map(PathModifier::from),
                query: redirect.query.as_ref().map(text),
                fragment: redirect.fragment.as_ref().map(text),
                status: redirect.status,
            }),
            catalog::Filter::Rewrite(rewrite) => Self::Rewrite(Rewrite {
                hostname: rewrite.hostname.as_ref().map(text),
                path: rewrite.path.as_ref().map(PathModifier::from),
                query: rewrite.query.as_ref().map(text),
            }),
            catalog::Filter::Mirror(mirror) => Self::Mirror(Mirror {
                backend: (&mirror.backend).into(),
                numerator: mirror.numerator,
                denominator: mirror.denominator,
            }),
            catalog::Filter::Cors(cors) => Self::Cors(Cors {
                origins: cors.origins.clone(),
                allows_credentials: cors.allows_credentials,
                methods: cors.methods.iter().map(text).collect(),
                headers: cors.headers.iter().map(text).collect(),
                exposed: cors.exposed.iter().map(text).collect(),
                max_age: cors.max_age,
            }),
        }
    }
}

impl TryFrom<Filter> for catalog::Filter {
    type Error = InvalidText;

    fn try_from(filter: Filter) -> Result<Self, InvalidText> {
        Ok(match filter {
            Filter::RequestHeaders(modifier) => Self::RequestHeaders(modifier.try_into()?),
            Filter::ResponseHeaders(modifier) => Self::ResponseHeaders(modifier.try_into()?),
            Filter::Redirect(redirect) => Self::Redirect(catalog::Redirect {
                scheme: redirect.scheme.map(|scheme| match scheme {
                    Scheme::Http => catalog::Scheme::Http,
                    Scheme::Https => catalog::Scheme::Https,
                }),
                hostname: check_optional(redirect.hostname)?,
                port: redirect.port,
                path: redirect.path.map(TryInto::try_into).transpose()?,
                query: check_optional(redirect.query)?,
                fragment: check_optional(redirect.fragment)?,
                status: redirect.status,
            }),
            Filter::Rewrite(rewrite) => Self::Rewrite(catalog::Rewrite {
                hostname: check_optional(rewrite.hostname)?,
                path: rewrite.path.map(TryInto::try_into).transpose()?,
                query: check_optional(rewrite.query)?,
            }),
            Filter::Mirror(mirror) => Self::Mirror(catalog::Mirror {
                backend: mirror.backend.try_into()?,
                numerator: mirror.numerator,
                denominator: mirror.denominator,
            }),
            Filter::Cors(cors) => Self::Cors(Box::new(catalog::Cors {
                origins: cors.origins,
                allows_credentials: cors.allows_credentials,
                methods: check_all(&cors.methods)?,
                headers: check_all(&cors.headers)?,
                exposed: check_all(&cors.exposed)?,
                max_age: cors.max_age,
            })),
        })
    }
}

impl From<&catalog::HeaderModifier> for HeaderModifier {
    fn from(modifier: &catalog::HeaderModifier) -> Self {
        let field = |field: &catalog::Field| Field {
            name: text(&field.name),
            value: text(&field.value),
        };
        Self {
            remove: modifier.remove.iter().map(text).collect(),
            set: modifier.set.iter().map(field).collect(),
            add: modifier.add.iter().map(field).collect(),
        }
    }
}

impl TryFrom<HeaderModifier> for catalog::HeaderModifier {
    type Error = InvalidText;

    fn try_from(modifier: HeaderModifier) -> Result<Self, InvalidText> {
        Ok(Self {
            remove: check_all(&modifier.remove)?,
            set: decode_all(modifier.set)?,
            add: decode_all(modifier.add)?,
        })
    }
}

impl TryFrom<Field> for catalog::Field {
    type Error = InvalidText;

    fn try_from(field: Field) -> Result<Self, InvalidText> {
        Ok(Self {
            name: field.name.parse()?,
            value: field.value.parse()?,
        })
    }
}

impl From<&catalog::PathModifier> for PathModifier {
    fn from(modifier: &catalog::PathModifier) -> Self {
        match modifier {
            catalog::PathModifier::Full(path) => Self::Full(text(path)),
            catalog::PathModifier::Prefix(path) => Self::Prefix(text(path)),
        }
    }
}

impl TryFrom<PathModifier> for catalog::PathModifier {
    type Error = InvalidText;

    fn try_from(modifier: PathModifier) -> Result<Self, InvalidText> {
        match modifier {
            PathModifier::Full(path) => path.parse().map(Self::Full),
            PathModifier::Prefix(path) => path.parse().map(Self::Prefix),
        }
    }
}

fn text(checked: &impl Deref<Target = str>) -> String {
    checked.deref().to_owned()
}

fn check_optional<T: FromStr>(text: Option<String>) -> Result<Option<T>, T::Err> {
    text.as_deref().map(str::parse).transpose()
}

fn check_all<T: FromStr>(texts: &[String]) -> Result<Vec<T>, T::Err> {
    texts.iter().map(|text| text.parse()).collect()
}
