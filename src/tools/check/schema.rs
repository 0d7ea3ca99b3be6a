//! What the API server would reject in a Service or an EndpointSlice, though the proxy reads it.
//!
//! Only the fields that bear on ports and endpoints are looked at.

use std::{collections::HashSet, fmt::Display, net::IpAddr};

use super::names::{closest, distance, is_strict_label, is_subdomain};
use crate::{
    core::{
        catalog::{
            Kind,
            manifest::{Entry, is_built_in},
        },
        model::parse_port,
        yaml::{Node, Value},
    },
    tools::finding::{Code, Remark},
};

const MAX_ENDPOINTS: usize = 1000;
const SERVICE_TYPES: [&str; 4] = ["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"];
const COMMON_KINDS: [&str; 6] = [
    "Service",
    "EndpointSlice",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "Namespace",
];

/// The fields of a mapping, with spaces between their names.
#[derive(Clone, Copy)]
enum Fields {
    /// Any other field is rejected.
    Exactly(&'static str),
    /// The mapping has more fields than these, so only a typo for one of these is rejected.
    AtLeast(&'static str),
}

/// A field with a single value.
#[derive(Clone, Copy)]
struct Scalar<'a> {
    node: &'a Node,
    text: &'a str,
}

#[derive(Default)]
struct Validator {
    remarks: Vec<Remark>,
}

pub fn check(kind: Kind, object: &Node) -> Vec<Remark> {
    let mut validator = Validator::default();
    let (version, fields) = match kind {
        Kind::Service => ("v1", "apiVersion kind metadata spec status"),
        Kind::EndpointSlice => (
            "discovery.k8s.io/v1",
            "apiVersion kind metadata addressType endpoints ports",
        ),
        Kind::Endpoints => ("v1", "apiVersion kind metadata subsets"),
    };
    validator.fields(object, Fields::Exactly(fields));
    // The items of a typed list have neither a kind nor an apiVersion.
    if object.at(&["kind"]).is_some() {
        validator.required_choice(object, "kind", &[kind.into_str()]);
        validator.required_choice(object, "apiVersion", &[version]);
    }
    if let Some(metadata) = object.at(&["metadata"]) {
        validator.metadata(kind, metadata);
    }
    match kind {
        Kind::Service => validator.service(object.at(&["spec"]).unwrap_or(object)),
        Kind::EndpointSlice => validator.slice(object),
        Kind::Endpoints => {}
    }
    validator.remarks
}

/// Finds a typo in a kind. Such an object would otherwise be skipped as one that does not matter.
pub fn misspelt_kind(entry: Entry) -> Option<Remark> {
    if !is_built_in(entry.group) {
        return None;
    }
    let kind = scalar(entry.node, "kind")?;
    let meant = closest(kind.text, COMMON_KINDS)?;
    if meant.eq_ignore_ascii_case(kind.text) {
        return None;
    }
    let message = format!("the API server knows no kind {:?}", kind.text);
    let fix = format!("Did you mean {meant}? Then write kind: {meant}");
    Some(Code::InvalidField.at(kind.node.line, message, fix))
}

/// The items of the list under `key`, or none.
pub fn items<'a>(parent: &'a Node, key: &str) -> &'a [Node] {
    match parent.at(&[key]) {
        Some(list) => list.items(),
        None => &[],
    }
}

impl Validator {
    fn reject(&mut self, node: &Node, what: impl Display, fix: impl Into<String>) {
        let message = format!("the API server rejects {what}");
        self.remarks
            .push(Code::InvalidField.at(node.line, message, fix));
    }

    fn metadata(&mut self, kind: Kind, metadata: &Node) {
        self.fields(
            metadata,
            Fields::AtLeast("name namespace labels annotations"),
        );
        for key in ["name", "namespace"] {
            let Some(name) = nonempty(metadata, key) else {
                continue;
            };
            self.string(name);
            let may_have_dots = key == "name" && kind != Kind::Service;
            let is_valid = if may_have_dots {
                is_subdomain(name.text)
            } else {
                is_strict_label(name.text)
            };
            if !is_valid {
                let fix = "Use up to 63 lower-case letters, digits and hyphens";
                self.reject(name.node, format!("the {key} {:?}", name.text), fix);
            }
        }
        self.string_map(metadata, "labels");
        self.string_map(metadata, "annotations");
    }

    fn service(&mut self, spec: &Node) {
        self.fields(
            spec,
            Fields::AtLeast("ports selector clusterIP clusterIPs type externalName"),
        );
        self.string_map(spec, "selector");
        let service_type = self
            .choice(spec, "type", &SERVICE_TYPES)
            .unwrap_or("ClusterIP");
        let ports = items(spec, "ports");
        if let Some(cluster_ip) = scalar(spec, "clusterIP")
            && cluster_ip.text.eq_ignore_ascii_case("None")
        {
            self.choice(spec, "clusterIP", &["None"]);
            if matches!(service_type, "NodePort" | "LoadBalancer") {
                self.reject(
                    cluster_ip.node,
                    format!("a headless {service_type} Service"),
                    "Remove clusterIP: None",
                );
            }
        } else if ports.is_empty() && service_type != "ExternalName" {
            self.reject(spec, "a Service with no ports", "Add spec.ports");
        }
        self.ports(Kind::Service, ports);
        self.service_port_numbers(ports);
        for port in ports {
            if ports.len() > 1 && nonempty(port, "name").is_none() {
                self.reject(
                    port,
                    "a port with no name beside others",
                    "Give each port a name",
                );
            }
            if let Some(target) = scalar(port, "targetPort") {
                self.target_port(target);
            }
            if let Some(node_port) = scalar(port, "nodePort") {
                self.node_port(node_port, service_type);
            }
        }
    }

    fn service_port_numbers(&mut self, ports: &[Node]) {
        let mut taken = HashSet::new();
        for port in ports {
            let Some(number) = scalar(port, "port") else {
                self.reject(
                    port,
                    "a port with no number",
                    "Add the field port, with the port's number",
                );
                continue;
            };
            let protocol = port
                .at(&["protocol"])
                .and_then(Node::as_str)
                .unwrap_or("TCP");
            let is_new = taken.insert((number.text, protocol.to_ascii_uppercase()));
            if !is_new {
                let fix = "Remove one of the two ports, or give it another number";
                self.reject(
                    number.node,
                    format!("port {} a second time", number.text),
                    fix,
                );
            }
        }
    }

    fn target_port(&mut self, target: Scalar) {
        let text = target.text;
        let number = parse_port(text).ok();
        let is_valid = if target.is_string() {
            let is_name = is_strict_label(text)
                && text.len() <= 15
                && !text.contains("--")
                && text.contains(char::is_alphabetic);
            is_name || text.is_empty()
        } else {
            number.is_some() || text == "0"
        };
        if is_valid {
            return;
        }
        let fix = match number {
            Some(number) => format!("Write {number} with no quotes"),
            None => {
                "Use a number from 1 to 65535, or a container port's name of up to 15 characters"
                    .to_owned()
            }
        };
        self.reject(target.node, format!("targetPort {text:?}"), fix);
    }

    fn node_port(&mut self, port: Scalar, service_type: &str) {
        if port.text == "0" {
            return;
        }
        if service_type == "ClusterIP" {
            self.reject(
                port.node,
                "nodePort in a ClusterIP Service",
                "Remove nodePort, or set type: NodePort",
            );
        } else if port.is_string() || parse_port(port.text).is_err() {
            let fix = "Use a number in the cluster's range of node ports, with no quotes";
            self.reject(port.node, format!("nodePort {:?}", port.text), fix);
        }
    }

    fn slice(&mut self, object: &Node) {
        let family = self.required_choice(object, "addressType", &["IPv4", "IPv6", "FQDN"]);
        self.ports(Kind::EndpointSlice, items(object, "ports"));
        let Some(endpoints) = object.at(&["endpoints"]) else {
            return;
        };
        if endpoints.items().len() > MAX_ENDPOINTS {
            let fix = "Split the endpoints among several EndpointSlices";
            self.reject(
                endpoints,
                format!("more than {MAX_ENDPOINTS} endpoints"),
                fix,
            );
        }
        for endpoint in endpoints.items() {
            for address in items(endpoint, "addresses") {
                self.address(address, family.unwrap_or_default());
            }
        }
    }

    fn address(&mut self, node: &Node, family: &str) {
        let Ok(ip) = node.as_str().unwrap_or_default().parse::<IpAddr>() else {
            return;
        };
        let (is_link_local, other_family) = match ip {
            IpAddr::V4(ip) => (ip.is_link_local(), "IPv6"),
            IpAddr::V6(ip) => (ip.is_unicast_link_local(), "IPv4"),
        };
        if ip.is_loopback() || ip.is_unspecified() || is_link_local {
            let what = format!("the loopback, link-local or unspecified address {ip}");
            self.reject(
                node,
                what,
                "In a cluster, use an address that other hosts can reach",
            );
        } else if family == other_family {
            let fix = "Put IPv4 and IPv6 addresses in separate EndpointSlices";
            self.reject(node, format!("{ip} in an {family} slice"), fix);
        }
    }

    /// Checks what the ports of Services and of slices have in common.
    fn ports(&mut self, kind: Kind, ports: &[Node]) {
        let fields = match kind {
            Kind::Service => "name protocol appProtocol port targetPort nodePort",
            Kind::EndpointSlice | Kind::Endpoints => "name protocol appProtocol port",
        };
        let mut names = HashSet::new();
        for port in ports {
            self.fields(port, Fields::Exactly(fields));
            self.choice(port, "protocol", &["TCP", "UDP", "SCTP"]);
            if let Some(number) = scalar(port, "port")
                && number.is_string()
            {
                let what = format!("port {:?}, which is text", number.text);
                self.reject(number.node, what, "Write a number, with no quotes");
            }
            for key in ["name", "appProtocol"] {
                if let Some(value) = scalar(port, key) {
                    self.string(value);
                }
            }
            let name = scalar(port, "name").unwrap_or(Scalar {
                node: port,
                text: "",
            });
            if !name.text.is_empty() && !is_strict_label(name.text) {
                let fix = "Use lower-case letters, digits and hyphens";
                self.reject(name.node, format!("the port name {:?}", name.text), fix);
                continue;
            }
            let is_new = names.insert(name.text);
            // A Service's ports with no name get a remark of their own.
            let has_other_remark = name.text.is_empty() && kind == Kind::Service;
            if !is_new && !has_other_remark {
                self.reject(
                    name.node,
                    format!("a second port named {:?}", name.text),
                    "Give each port its own name",
                );
            }
        }
    }

    fn fields(&mut self, map: &Node, fields: Fields) {
        let (Fields::Exactly(known) | Fields::AtLeast(known)) = fields;
        for (key, node) in map.pairs("").into_iter().flatten() {
            if known.split(' ').any(|name| name == key) {
                continue;
            }
            let meant = closest(key, known.split(' '));
            let is_rejected = matches!(fields, Fields::Exactly(_))
                || matches!(meant, Some(meant) if distance(meant, key) <= 1)
                || key.eq_ignore_ascii_case("appProtocol");
            if is_rejected {
                let fix = match meant {
                    Some(meant) => format!("Write {meant}"),
                    None => "Remove the field, or check its indentation".to_owned(),
                };
                self.reject(node, format!("the unknown field {key:?}"), fix);
            }
        }
    }

    fn required_choice(
        &mut self,
        parent: &Node,
        key: &str,
        allowed: &[&'static str],
    ) -> Option<&'static str> {
        if nonempty(parent, key).is_none() {
            self.reject(
                parent,
                format!("an object with no {key}"),
                write_one_of(key, allowed),
            );
        }
        self.choice(parent, key, allowed)
    }

    /// Checks that `key` has one of the `allowed` values, and returns the one that is meant, in
    /// whatever letter case it was written.
    fn choice(
        &mut self,
        parent: &Node,
        key: &str,
        allowed: &[&'static str],
    ) -> Option<&'static str> {
        let Scalar { node, text } = nonempty(parent, key)?;
        let meant = allowed
            .iter()
            .copied()
            .find(|value| value.eq_ignore_ascii_case(text.trim()));
        if meant != Some(text) {
            let fix = match meant {
                Some(meant) => write_one_of(key, &[meant]),
                None if key == "protocol" => {
                    format!(
                        "{}; appProtocol says what TCP carries",
                        write_one_of(key, allowed)
                    )
                }
                None => write_one_of(key, allowed),
            };
            self.reject(node, format!("{key}: {text}"), fix);
        }
        meant
    }

    fn string_map(&mut self, parent: &Node, key: &str) {
        let Some(map) = parent.at(&[key]) else { return };
        for (_, node) in map.pairs("").into_iter().flatten() {
            if let Some(text) = node.as_str() {
                self.string(Scalar { node, text });
            }
        }
    }

    fn string(&mut self, value: Scalar) {
        if !value.is_string() {
            let fix = "Put it in quotes; to kubectl, words such as on and no are booleans";
            self.reject(
                value.node,
                format!("{} where text belongs", value.text),
                fix,
            );
        }
    }
}

impl Scalar<'_> {
    /// Whether kubectl would send it as a string, and not as a number or a boolean.
    fn is_string(self) -> bool {
        matches!(
            self.node.value,
            Value::Scalar {
                is_string: true,
                ..
            }
        )
    }
}

fn scalar<'a>(parent: &'a Node, key: &str) -> Option<Scalar<'a>> {
    let node = parent.at(&[key])?;
    Some(Scalar {
        node,
        text: node.as_str()?,
    })
}

fn nonempty<'a>(parent: &'a Node, key: &str) -> Option<Scalar<'a>> {
    scalar(parent, key).filter(|value| !value.text.is_empty())
}

fn write_one_of(key: &str, allowed: &[&str]) -> String {
    format!("Write {key}: {}", allowed.join(" or "))
}
