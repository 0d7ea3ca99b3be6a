//! `explain --request`: the rule that wins for one request, what it does, and where it leads.

use std::{str::FromStr, sync::Arc};

use serde::Serialize;

use crate::core::{
    catalog::{
        Catalog, Family, Locality, ServicePort,
        route_filter::{FieldValue, Scheme, Token},
    },
    decide::{Decider, Overrides},
    route::{
        Action, Client, Http1Head, LocalError, Request, Resolution, Selected, describe,
        filter::{self, Arrival, Filtered},
    },
};

/// A request as a user has typed it.
#[derive(Clone, Debug)]
pub struct SampleRequest {
    pub line: RequestLine,
    pub fields: Vec<SampleField>,
}

/// `[METHOD] PATH`.
#[derive(Clone, Debug)]
pub struct RequestLine {
    method: String,
    target: String,
}

/// `NAME: VALUE`.
#[derive(Clone, Debug)]
pub struct SampleField {
    name: Token,
    value: FieldValue,
}

#[derive(Debug, thiserror::Error)]
pub enum SampleError {
    #[error("expected a method and a path, such as 'GET /api/v2?page=1'")]
    MalformedRequestLine,
    #[error("expected NAME: VALUE, such as 'x-canary: always'")]
    MissingColon,
    #[error("{cause}")]
    InvalidHeaderName { cause: String },
    #[error("{cause}")]
    InvalidHeaderValue { cause: String },
}

/// What a client's sidecar does with one request.
#[derive(Serialize)]
pub struct RequestReport {
    pub request: String,
    /// `None` if no route governs the port, or no rule matches.
    pub rule: Option<WinningRule>,
    pub outcomes: Vec<Share>,
}

#[derive(Serialize)]
pub struct WinningRule {
    /// `KIND NAMESPACE/NAME`.
    pub route: String,
    pub index: usize,
    pub name: Option<Box<str>>,
    #[serde(rename = "match")]
    pub condition: String,
    pub actions: Vec<String>,
}

/// What becomes of one share of such requests.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Share {
    pub percent: f64,
    pub backend: Option<String>,
    /// The filters that only this backend has.
    pub actions: Vec<String>,
    /// `METHOD HOST/PATH`, as the backend gets it.
    pub sent_as: Option<String>,
    /// Set if the proxy answers the request itself.
    pub status: Option<u16>,
    pub why: Option<String>,
}

impl FromStr for RequestLine {
    type Err = SampleError;

    fn from_str(text: &str) -> Result<Self, SampleError> {
        let words: Vec<_> = text.split_whitespace().collect();
        let (method, target) = match words[..] {
            [target] => ("GET", target),
            [method, target] | [method, target, "HTTP/1.0" | "HTTP/1.1" | "HTTP/2"] => {
                (method, target)
            }
            _ => return Err(SampleError::MalformedRequestLine),
        };
        let is_path = target.starts_with('/') && !target.contains(char::is_control);
        if !is_path || Token::from_str(method).is_err() {
            return Err(SampleError::MalformedRequestLine);
        }
        Ok(Self {
            method: method.to_ascii_uppercase(),
            target: target.to_owned(),
        })
    }
}

impl FromStr for SampleField {
    type Err = SampleError;

    fn from_str(text: &str) -> Result<Self, SampleError> {
        let (name, value) = text.split_once(':').ok_or(SampleError::MissingColon)?;
        let name =
            Token::from_str(name.trim()).map_err(|cause| SampleError::InvalidHeaderName {
                cause: cause.to_string(),
            })?;
        let value = FieldValue::from_str(value.trim()).map_err(|cause| {
            SampleError::InvalidHeaderValue {
                cause: cause.to_string(),
            }
        })?;
        Ok(Self { name, value })
    }
}

impl SampleRequest {
    /// Routes this request to `port`, as a client's sidecar would.
    pub(super) fn route(
        &self,
        overrides: &Overrides,
        catalog: &Catalog,
        port: ServicePort,
    ) -> RequestReport {
        let locality = Locality::default();
        let family = Family {
            is_ipv4: true,
            may_differ: true,
        };
        let client = Client::new(Decider::plain(overrides), &locality, family);
        let resolution = Resolution::new(catalog, port, client);
        let head = self.head(port);
        let report = |rule, outcomes| RequestReport {
            request: format!("{} {}", self.line.method, self.line.target),
            rule,
            outcomes,
        };
        let Selected {
            wanted,
            split,
            preflight,
        } = match resolution.table.select(head.as_bytes()) {
            Ok(Some(selected)) => selected,
            Ok(None) => {
                return report(
                    None,
                    vec![Share::sent(
                        &resolution,
                        0,
                        &Http1Head::new(head.as_bytes()),
                    )],
                );
            }
            Err(error) => return report(None, vec![Share::refused(error)]),
        };
        let rule = split.possible_actions().next().map(|action| WinningRule {
            route: action.route.to_string(),
            index: action.rule_index,
            name: action.rule().name.clone(),
            condition: describe::condition(wanted),
            actions: describe::actions(action.rule()),
        });
        let arrival = Arrival {
            scheme: Scheme::Http,
            port: port.number,
            prefix_length: wanted.prefix_length(),
        };
        let share_of = |action| Share::of_action(&resolution, action, arrival, &head);
        let shares = match preflight {
            Some(action) => vec![Share {
                percent: 100.,
                ..share_of(action)
            }],
            None => split.possible_actions().map(share_of).collect(),
        };
        report(rule, shares)
    }

    /// The request as HTTP/1.1, with the Service as its host unless it names another.
    fn head(&self, port: ServicePort) -> String {
        let mut head = format!("{} {} HTTP/1.1\r\n", self.line.method, self.line.target);
        let has_host = self
            .fields
            .iter()
            .any(|field| field.name.eq_ignore_ascii_case("host"));
        if !has_host {
            head += &match port.number {
                80 => format!("Host: {}\r\n", port.service.name),
                number => format!("Host: {}:{number}\r\n", port.service.name),
            };
        }
        for SampleField { name, value } in &self.fields {
            head += &format!("{}: {}\r\n", &**name, &**value);
        }
        head + "\r\n"
    }
}

impl Share {
    /// Applies an action's filters to `head`, and says where the request then goes.
    fn of_action(
        resolution: &Resolution,
        action: &Arc<Action>,
        arrival: Arrival,
        head: &str,
    ) -> Self {
        let mut head = Http1Head::new(head.as_bytes());
        let mut share = match filter::apply(action, arrival, &mut head) {
            Filtered::Respond(response) => {
                let why = match response.fields.iter().find(|(name, _)| name == "Location") {
                    Some((_, location)) => {
                        format!("a redirect to {}", String::from_utf8_lossy(location))
                    }
                    None => "it is a CORS preflight".to_owned(),
                };
                Self::answered(response.status, why)
            }
            Filtered::Forward(_) => match action.backend() {
                Ok(index) => Self::sent(resolution, index, &head),
                Err(error) => Self::refused(error),
            },
        };
        if let Some(reference) = action.reference() {
            share.percent = describe::percent(action.rule(), reference);
            share.backend = Some(action.backend_name.to_string());
            share.actions = reference.filters.iter().map(describe::filter).collect();
        }
        share
    }

    fn sent(resolution: &Resolution, backend_index: usize, head: &Http1Head) -> Self {
        let backend = &resolution.backends[backend_index];
        let host = head.values("host").next().unwrap_or_default();
        let sent_as = [head.method(), b" ", host, head.target()].concat();
        Self {
            percent: 100.,
            backend: Some(backend.name.clone()),
            sent_as: Some(String::from_utf8_lossy(&sent_as).into_owned()),
            why: match &backend.endpoints {
                Ok(_) => None,
                Err(why) => Some(format!("for now it gets 503, since {why}")),
            },
            ..Self::default()
        }
    }

    fn refused(error: LocalError) -> Self {
        let (status, ..) = error.cause.in_http();
        Self::answered(status, error.why)
    }

    fn answered(status: u16, why: String) -> Self {
        Self {
            percent: 100.,
            status: Some(status),
            why: Some(why),
            ..Self::default()
        }
    }
}
