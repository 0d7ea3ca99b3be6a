//! `explain --request`: the rule that wins for one request, what it does, and where it leads.

use std::{fmt::Write, sync::Arc};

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

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub request: String,
    /// `None` where no route governs the port, or no rule matches.
    pub rule: Option<WinningRule>,
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Serialize)]
pub struct WinningRule {
    /// `KIND NAMESPACE/NAME`.
    pub route: String,
    pub index: usize,
    pub name: Option<Box<str>>,
    pub r#match: String,
    pub actions: Vec<String>,
}

/// What becomes of one share of such requests.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub percent: f64,
    pub backend: Option<String>,
    /// The filters of this backend alone.
    pub actions: Vec<String>,
    /// `METHOD HOST/PATH`, as the backend gets it.
    pub sent_as: Option<String>,
    /// That of the proxy's own answer.
    pub status: Option<u16>,
    pub why: Option<String>,
}

impl std::str::FromStr for RequestLine {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (method, target) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [target] => ("GET", target),
            [method, target] | [method, target, "HTTP/1.0" | "HTTP/1.1" | "HTTP/2"] => {
                (method, target)
            }
            _ => ("", ""),
        };
        let is_path = target.starts_with('/') && !target.contains(char::is_control);
        if !is_path || Token::try_from(method.to_owned()).is_err() {
            return Err("expected a method and a path, such as 'GET /api/v2?page=1'".to_owned());
        }
        Ok(Self {
            method: method.to_ascii_uppercase(),
            target: target.to_owned(),
        })
    }
}

impl std::str::FromStr for SampleField {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text
            .split_once(':')
            .ok_or("expected NAME: VALUE, such as 'x-canary: always'")?;
        Ok(Self {
            name: name.trim().to_owned().try_into()?,
            value: value.trim().to_owned().try_into()?,
        })
    }
}

impl SampleRequest {
    /// What a client's sidecar does with it.
    pub fn judge(&self, overrides: &Overrides, catalog: &Catalog, port: ServicePort) -> Verdict {
        let locality = Locality::default();
        let family = Family {
            is_ipv4: true,
            may_differ: true,
        };
        let resolution = Resolution::new(
            catalog,
            port,
            Client::new(Decider::plain(overrides), &locality, family),
        );
        let head = self.head(port);
        let request = format!("{} {}", self.line.method, self.line.target);
        let Selected {
            wanted,
            split,
            preflight,
        } = match resolution.table.select(head.as_bytes()) {
            Ok(Some(selected)) => selected,
            Ok(None) => {
                let outcome = Outcome {
                    percent: 100.,
                    ..sent(&resolution, 0, &Http1Head::new(head.as_bytes()))
                };
                return Verdict {
                    request,
                    rule: None,
                    outcomes: vec![outcome],
                };
            }
            Err(error) => {
                return Verdict {
                    request,
                    rule: None,
                    outcomes: vec![Outcome {
                        percent: 100.,
                        ..error.into()
                    }],
                };
            }
        };
        let arrival = Arrival {
            scheme: Scheme::Http,
            port: port.number,
            prefix_length: wanted.prefix_length(),
        };
        let rule = split.possible_actions().next().map(|action| WinningRule {
            route: action.route.to_string(),
            index: action.rule_index,
            name: action.rule().name.clone(),
            r#match: describe::condition(wanted),
            actions: describe::actions(action.rule()),
        });
        if let Some(action) = preflight {
            let outcome = outcome(&resolution, action, arrival, &head);
            return Verdict {
                request,
                rule,
                outcomes: vec![Outcome {
                    percent: 100.,
                    ..outcome
                }],
            };
        }
        let outcomes = split
            .possible_actions()
            .map(|action| outcome(&resolution, action, arrival, &head));
        Verdict {
            request,
            rule,
            outcomes: outcomes.collect(),
        }
    }

    fn head(&self, port: ServicePort) -> String {
        let mut head = format!("{} {} HTTP/1.1\r\n", self.line.method, self.line.target);
        if !self
            .fields
            .iter()
            .any(|field| field.name.eq_ignore_ascii_case("host"))
        {
            let suffix = if port.number == 80 {
                String::new()
            } else {
                format!(":{}", port.number)
            };
            let _ = write!(head, "Host: {}{suffix}\r\n", port.service.name);
        }
        for SampleField { name, value } in &self.fields {
            let _ = write!(head, "{}: {}\r\n", &**name, &**value);
        }
        head + "\r\n"
    }
}

fn outcome(resolution: &Resolution, action: &Arc<Action>, arrival: Arrival, head: &str) -> Outcome {
    let mut head = Http1Head::new(head.as_bytes());
    let mut outcome = match (filter::apply(action, arrival, &mut head), action.backend()) {
        (Filtered::Respond(response), _) => {
            let location = response.fields.iter().find(|(name, _)| name == "Location");
            let why = location.map_or("it is a CORS preflight".to_owned(), |(_, location)| {
                format!("a redirect to {}", String::from_utf8_lossy(location))
            });
            Outcome {
                status: Some(response.status),
                why: Some(why),
                ..Outcome::default()
            }
        }
        (Filtered::Forward(_), Ok(index)) => sent(resolution, index, &head),
        (Filtered::Forward(_), Err(error)) => error.into(),
    };
    outcome.percent = 100.;
    if let Some(reference) = action.reference() {
        outcome.percent = describe::percent(action.rule(), reference);
        outcome.backend = Some(action.backend_name.to_string());
        outcome.actions = reference.filters.iter().map(describe::filter).collect();
    }
    outcome
}

fn sent(resolution: &Resolution, index: usize, head: &Http1Head) -> Outcome {
    let backend = &resolution.backends[index];
    let parts = [
        head.method(),
        b" ",
        head.values("host").next().unwrap_or_default(),
        head.target(),
    ];
    Outcome {
        backend: Some(backend.name.clone()),
        sent_as: Some(String::from_utf8_lossy(&parts.concat()).into_owned()),
        why: backend
            .endpoints
            .as_ref()
            .err()
            .map(|why| format!("for now it gets 503, since {why}")),
        ..Outcome::default()
    }
}

impl From<LocalError> for Outcome {
    fn from(error: LocalError) -> Self {
        Self {
            status: Some(error.cause.in_http().0),
            why: Some(error.why),
            ..Self::default()
        }
    }
}
