//! What the API server would reject in a Service or an EndpointSlice, though the proxy reads it.
//!
//! Only the fields that bear on ports and endpoints are looked at.

use std::{collections::HashSet, net::IpAddr};

use super::{
    finding::{Code, Remark},
    values::closest,
};
use crate::core::{
    catalog::{
        Kind,
        manifest::{Entry, is_built_in},
    },
    model::{is_label, parse_port},
    yaml::{Node, Value},
};

const MAX_ENDPOINTS: usize = 1000;
const SERVICE_PORT_KEYS: &str = "name protocol appProtocol port targetPort nodePort";
const SLICE_PORT_KEYS: &str = "name protocol appProtocol port";
const SERVICE_KEYS: &str = "ports selector clusterIP clusterIPs type externalName";

#[derive(Default)]
struct Rejections(Vec<Remark>);

pub fn check(kind: Kind, object: &Node) -> Vec<Remark> {
    let mut all = Rejections::default();
    let (version, keys) = match kind {
        Kind::Service => ("v1", "apiVersion kind metadata spec status"),
        Kind::EndpointSlice => (
            "discovery.k8s.io/v1",
            "apiVersion kind metadata addressType endpoints ports",
        ),
        Kind::Endpoints => ("v1", "apiVersion kind metadata subsets"),
    };
    all.keys(object, keys, true);
    // The items of a typed list have neither.
    if object.at(&["kind"]).is_some() {
        all.word(object, "kind", &[kind.as_str()], true);
        all.word(object, "apiVersion", &[version], true);
    }
    if let Some(metadata) = object.at(&["metadata"]) {
        all.metadata(kind, metadata);
    }
    match kind {
        Kind::Service => all.service(object),
        Kind::EndpointSlice => all.slice(object),
        Kind::Endpoints => {}
    }
    all.0
}

impl Rejections {
    fn add(&mut self, node: &Node, what: impl std::fmt::Display, fix: impl Into<String>) {
        self.0.push(Code::InvalidField.at(
            node.line,
            format!("the API server rejects {what}"),
            fix,
        ));
    }

    fn metadata(&mut self, kind: Kind, metadata: &Node) {
        self.keys(metadata, "name namespace labels annotations", false);
        for key in ["name", "namespace"] {
            let Some((node, text)) = scalar(metadata, key).filter(|it| !it.1.is_empty()) else {
                continue;
            };
            self.string(node, text);
            let may_have_dots = key == "name" && kind != Kind::Service;
            if !(if may_have_dots {
                is_subdomain(text)
            } else {
                is_strict_label(text)
            }) {
                self.add(
                    node,
                    format_args!("the {key} {text:?}"),
                    "Use up to 63 lower-case letters, digits and -",
                );
            }
        }
        for key in ["labels", "annotations"] {
            self.strings(metadata.at(&[key]));
        }
    }

    fn service(&mut self, object: &Node) {
        let spec = object.at(&["spec"]).unwrap_or(object);
        self.keys(spec, SERVICE_KEYS, false);
        self.strings(spec.at(&["selector"]));
        let kind = self.word(
            spec,
            "type",
            &["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"],
            false,
        );
        let is_headless =
            scalar(spec, "clusterIP").is_some_and(|(_, it)| it.eq_ignore_ascii_case("None"));
        if is_headless {
            self.word(spec, "clusterIP", &["None"], false);
            if let Some(kind @ ("NodePort" | "LoadBalancer")) = kind {
                self.add(
                    spec.at(&["clusterIP"]).unwrap_or(spec),
                    format_args!("a headless {kind} Service"),
                    "Remove clusterIP: None",
                );
            }
        }
        let ports = spec.at(&["ports"]).map_or(&[][..], Node::items);
        if ports.is_empty() && !is_headless && kind != Some("ExternalName") {
            self.add(spec, "a Service with no ports", "Add spec.ports");
        }
        self.ports(ports, SERVICE_PORT_KEYS);
        let mut taken = HashSet::new();
        for port in ports {
            let protocol = scalar(port, "protocol")
                .map_or("TCP", |it| it.1)
                .to_ascii_uppercase();
            match scalar(port, "port") {
                None => self.add(port, "a port with no number", "Add port"),
                Some((node, number)) if !taken.insert((number, protocol)) => {
                    self.add(
                        node,
                        format_args!("port {number} a second time"),
                        "Remove one of the two",
                    );
                }
                Some(_) => {}
            }
            if ports.len() > 1 && scalar(port, "name").is_none_or(|it| it.1.is_empty()) {
                self.add(
                    port,
                    "a port with no name beside others",
                    "Give each port a name",
                );
            }
            if let Some((node, target)) = scalar(port, "targetPort") {
                self.target_port(node, target);
            }
            if let Some((node, number)) = scalar(port, "nodePort").filter(|it| it.1 != "0") {
                if matches!(kind, None | Some("ClusterIP")) {
                    self.add(
                        node,
                        "nodePort in a ClusterIP Service",
                        "Remove it, or set type: NodePort",
                    );
                } else if is_string(node) || parse_port(number).is_err() {
                    self.add(
                        node,
                        format_args!("nodePort {number:?}"),
                        "Use a number in the cluster's range, with no quotes",
                    );
                }
            }
        }
    }

    fn target_port(&mut self, node: &Node, target: &str) {
        let is_name = is_strict_label(target) && target.len() <= 15 && !target.contains("--");
        let fix = match (is_string(node), parse_port(target)) {
            (false, Ok(_)) => return,
            _ if matches!((is_string(node), target), (false, "0") | (true, "")) => return,
            (true, _) if is_name && target.contains(char::is_alphabetic) => return,
            (true, Ok(number)) => format!("Write {number} with no quotes"),
            _ => "Use a number from 1 to 65535, or a container port's name of up to 15 characters"
                .to_owned(),
        };
        self.add(node, format_args!("targetPort {target:?}"), fix);
    }

    fn slice(&mut self, object: &Node) {
        let family = self.word(object, "addressType", &["IPv4", "IPv6", "FQDN"], true);
        self.ports(
            object.at(&["ports"]).map_or(&[], Node::items),
            SLICE_PORT_KEYS,
        );
        let Some(endpoints) = object.at(&["endpoints"]) else {
            return;
        };
        if endpoints.items().len() > MAX_ENDPOINTS {
            self.add(
                endpoints,
                format_args!("more than {MAX_ENDPOINTS} endpoints"),
                "Split the slice",
            );
        }
        for node in endpoints
            .items()
            .iter()
            .filter_map(|it| it.at(&["addresses"]))
            .flat_map(Node::items)
        {
            let Some(ip) = node.as_str().and_then(|it| it.parse::<IpAddr>().ok()) else {
                continue;
            };
            let is_link_local = match ip {
                IpAddr::V4(ip) => ip.is_link_local(),
                IpAddr::V6(ip) => ip.is_unicast_link_local(),
            };
            if ip.is_loopback() || ip.is_unspecified() || is_link_local {
                let what = format_args!("the loopback, link-local or unspecified address {ip}");
                self.add(
                    node,
                    what,
                    "In a cluster, use an address that other hosts can reach",
                );
            } else if let Some(family) =
                family.filter(|it| *it == if ip.is_ipv4() { "IPv6" } else { "IPv4" })
            {
                self.add(
                    node,
                    format_args!("{ip} in an {family} slice"),
                    "Use one slice for each family",
                );
            }
        }
    }

    fn ports(&mut self, ports: &[Node], keys: &str) {
        let mut names = HashSet::new();
        for port in ports {
            self.keys(port, keys, true);
            self.word(port, "protocol", &["TCP", "UDP", "SCTP"], false);
            if let Some((node, number)) = scalar(port, "port").filter(|(node, _)| is_string(node)) {
                self.add(
                    node,
                    format_args!("port {number:?}, which is text"),
                    "Write a number, with no quotes",
                );
            }
            for (node, text) in ["name", "appProtocol"]
                .iter()
                .filter_map(|key| scalar(port, key))
            {
                self.string(node, text);
            }
            let (node, name) = scalar(port, "name").unwrap_or((port, ""));
            if !name.is_empty() && !is_strict_label(name) {
                self.add(
                    node,
                    format_args!("the port name {name:?}"),
                    "Use lower-case letters, digits and -",
                );
            } else if !names.insert(name) && (!name.is_empty() || keys == SLICE_PORT_KEYS) {
                self.add(
                    node,
                    format_args!("a second port named {name:?}"),
                    "Give each port its own name",
                );
            }
        }
    }

    /// Refuses any key but these or, unless they `are_all`, the slips for them.
    fn keys(&mut self, map: &Node, known: &str, are_all: bool) {
        for (key, node) in map.pairs("").into_iter().flatten() {
            if known.split(' ').any(|it| it == key) {
                continue;
            }
            let meant = closest(key, known.split(' '));
            let is_slip = meant.is_some_and(|it| {
                strsim::osa_distance(&it.to_lowercase(), &key.to_lowercase()) <= 1
            });
            if are_all || is_slip || key.eq_ignore_ascii_case("appProtocol") {
                let fix = meant.map_or("Remove it, or check its indentation".to_owned(), |it| {
                    format!("Write {it}")
                });
                self.add(node, format_args!("the unknown field {key:?}"), fix);
            }
        }
    }

    /// The one of `allowed` that stands under `key`, in whatever letter case.
    fn word(
        &mut self,
        parent: &Node,
        key: &str,
        allowed: &[&'static str],
        is_needed: bool,
    ) -> Option<&'static str> {
        let choices = || format!("Write {key}: {}", allowed.join(" or "));
        let Some((node, text)) = scalar(parent, key).filter(|it| !it.1.is_empty()) else {
            if is_needed {
                self.add(parent, format_args!("an object with no {key}"), choices());
            }
            return None;
        };
        let meant = allowed
            .iter()
            .copied()
            .find(|it| it.eq_ignore_ascii_case(text.trim()));
        if meant != Some(text) {
            let fix = match meant {
                Some(meant) => format!("Write {key}: {meant}"),
                None if key == "protocol" => {
                    format!("{}; appProtocol says what TCP carries", choices())
                }
                None => choices(),
            };
            self.add(node, format_args!("{key}: {text}"), fix);
        }
        meant
    }

    fn strings(&mut self, map: Option<&Node>) {
        for (_, node) in map.and_then(|it| it.pairs("").ok()).into_iter().flatten() {
            node.as_str()
                .into_iter()
                .for_each(|text| self.string(node, text));
        }
    }

    fn string(&mut self, node: &Node, text: &str) {
        if !is_string(node) {
            self.add(
                node,
                format_args!("{text} where text belongs"),
                "Put it in quotes; to kubectl, words such as on and no are booleans",
            );
        }
    }
}

fn scalar<'a>(parent: &'a Node, key: &str) -> Option<(&'a Node, &'a str)> {
    parent
        .at(&[key])
        .and_then(|node| Some((node, node.as_str()?)))
}

fn is_string(node: &Node) -> bool {
    matches!(
        node.value,
        Value::Scalar {
            is_string: true,
            ..
        }
    )
}

/// RFC 1123, in lower case.
fn is_strict_label(text: &str) -> bool {
    is_label(text) && !text.ends_with('-') && !text.contains(char::is_uppercase)
}

pub fn is_subdomain(text: &str) -> bool {
    // Here a part may be longer than a label.
    let is_part = |part: &str| {
        let is_end = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        part.starts_with(is_end)
            && part.ends_with(is_end)
            && part.chars().all(|c| is_end(c) || c == '-')
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

/// Such an object would otherwise be passed over, as one of a kind that does not matter.
pub fn misspelt_kind(entry: Entry) -> Option<Remark> {
    let node = entry
        .node
        .at(&["kind"])
        .filter(|_| is_built_in(entry.group))?;
    let typed = node.as_str()?;
    let kinds = [
        "Service",
        "EndpointSlice",
        "Deployment",
        "StatefulSet",
        "DaemonSet",
        "Namespace",
    ];
    let meant =
        closest(typed, kinds.into_iter()).filter(|meant| !meant.eq_ignore_ascii_case(typed))?;
    let message = format!("the API server knows no kind {typed:?}");
    Some(Code::InvalidField.at(node.line, message, format!("Did you mean {meant}?")))
}
