//! Load balancers that would send TLS or a PROXY header to a port that is declared as HTTP.
//!
//! On AWS, a listener ends TLS if there is a certificate and `ssl-ports` is absent or names it. It then
//! encrypts again if `backend-protocol` is `ssl` or `https`. Any other listener passes on what its
//! clients send.

use super::finding::{Code, Remark};
use crate::core::{catalog::Port, yaml::Node};

const PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

/// `port` is declared as an HTTP kind.
pub fn check(service: &Node, port: &Port, set: &dyn Fn(&str) -> String) -> Vec<Remark> {
    let annotation = |name: &str| {
        let node = service.at(&["metadata", "annotations", &format!("{PREFIX}{name}")])?;
        Some((node.line, node.as_str()?.trim().to_ascii_lowercase())).filter(|it| !it.1.is_empty())
    };
    let covers = |list: &str| {
        let mut items = list.split(',').map(str::trim);
        items.any(|it| {
            it == "*" || it == port.number.to_string() || (!it.is_empty() && it == &*port.name)
        })
    };
    let declared = format!(
        "port {} declares {:?}",
        port.number,
        port.app_protocol.as_deref().unwrap_or_default()
    );
    // On another type of Service the annotations do nothing, until the type is changed.
    let kind = service.at(&["spec", "type"]).and_then(Node::as_str);
    let is_in_use = kind.is_some_and(|it| it.eq_ignore_ascii_case("LoadBalancer"));
    let mut remarks = Vec::new();

    let certificate = annotation("ssl-cert");
    let ssl_ports = annotation("ssl-ports");
    let ends_tls = certificate.is_some() && ssl_ports.as_ref().is_none_or(|(_, list)| covers(list));
    let backend = annotation("backend-protocol").filter(|(_, it)| it == "ssl" || it == "https");
    let gets_tls = port.number == 443 || &*port.name == "https";
    let or_declare = format!("or, if the pods do speak TLS: {}", set("https"));
    match (backend, ssl_ports) {
        (Some((line, backend)), _) if ends_tls || gets_tls || certificate.is_none() => {
            let message = format!("{declared}, but backend-protocol {backend} has TLS sent to it");
            let fix = format!("Set backend-protocol to tcp or http {or_declare}");
            remarks.push(
                Code::LoadBalancerTls
                    .at(line, message, fix)
                    .if_sure(is_in_use && (ends_tls || gets_tls)),
            );
        }
        (_, Some((line, list))) if !ends_tls && (gets_tls || covers(&list)) => {
            let (cause, mend) = match certificate {
                Some(_) => (
                    "ssl-ports leaves it out",
                    format!("Add {} to ssl-ports", port.number),
                ),
                None => ("there is no ssl-cert", "Add ssl-cert".to_owned()),
            };
            let message =
                format!("{declared}, but {cause}, so its clients' TLS is passed on to it");
            remarks.push(
                Code::LoadBalancerTls
                    .at(line, message, format!("{mend} {or_declare}"))
                    .if_sure(is_in_use),
            );
        }
        _ => {}
    }

    let for_all = annotation("proxy-protocol").filter(|(_, it)| it == "*");
    let for_some = annotation("proxy-protocol-per-target-group").filter(|(_, list)| covers(list));
    let as_attribute = annotation("target-group-attributes").filter(|(_, all)| {
        all.replace(' ', "")
            .split(',')
            .any(|it| it == "proxy_protocol_v2.enabled=true")
    });
    let on_aws = for_all.or(for_some).or(as_attribute).map(|(line, _)| line);
    let elsewhere =
        || annotations(service).find(|(key, node)| sends_proxy_header(key, node, covers));
    if let Some(line) = on_aws.or_else(|| Some(elsewhere()?.1.line)) {
        let message = format!(
            "{declared}, but each connection will begin with a PROXY header, which is a mismatch"
        );
        let fix = format!(
            "Turn the PROXY protocol off or, if the pods read it: {}",
            set("tcp")
        );
        remarks.push(
            Code::LoadBalancerProxyProtocol
                .at(line, message, fix)
                .if_sure(is_in_use),
        );
    }
    remarks
}

/// Whether a load balancer may stand in front of a Service, and end TLS for it.
pub fn may_front(service: &Node) -> bool {
    let kind = service.at(&["spec", "type"]).and_then(Node::as_str);
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case("LoadBalancer")) || is_configured(service)
}

/// Whether a Service has settings for a load balancer, which may add TLS or a PROXY header.
pub fn is_configured(service: &Node) -> bool {
    annotations(service).any(|(key, _)| is_for_load_balancer(key))
}

fn annotations(service: &Node) -> impl Iterator<Item = (&str, &Node)> {
    service
        .at(&["metadata", "annotations"])
        .and_then(|all| all.pairs("").ok())
        .into_iter()
        .flatten()
}

fn is_for_load_balancer(key: &str) -> bool {
    key.replace('-', "").contains("loadbalancer") || key.contains("azure-pls-")
}

/// Each other cloud has a key of its own, and all of them name the protocol.
fn sends_proxy_header(key: &str, node: &Node, covers: impl Fn(&str) -> bool) -> bool {
    let value = node
        .as_str()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase();
    let names_it = |text: &str| text.replace('-', "").contains("proxyprotocol");
    let is_on = match &*value {
        "" | "false" | "none" | "off" | "no" | "0" | "disabled" => false,
        // Versions.
        "1" | "2" => true,
        _ if value.starts_with(|first: char| first.is_ascii_digit()) => covers(&value),
        _ => true,
    };
    let is_switch = names_it(key) && !key.contains("health") && is_on;
    is_for_load_balancer(key)
        && !key.starts_with(PREFIX)
        && (is_switch || key.ends_with("features") && names_it(&value))
}
