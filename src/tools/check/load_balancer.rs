//! Load balancers that would send TLS or a PROXY header to a port that is declared as HTTP.
//!
//! On AWS, a listener terminates TLS if there is a certificate and `ssl-ports` is absent or names
//! it. It then encrypts again if `backend-protocol` is `ssl` or `https`. Any other listener passes
//! on what its clients send.

use crate::{
    core::{catalog::Port, yaml::Node},
    tools::{
        cluster::is_for_load_balancer,
        finding::{Code, Remark},
    },
};

const AWS_PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

/// A Service port that is declared as HTTP.
struct HttpPort<'a> {
    service: &'a Node,
    port: &'a Port,
    /// Says how to give the port another `appProtocol`.
    set: &'a dyn Fn(&str) -> String,
}

struct Annotation {
    line: u64,
    /// Trimmed, and in lower case.
    value: String,
}

/// Checks a Service port that is declared as HTTP.
pub fn check(service: &Node, port: &Port, set: &dyn Fn(&str) -> String) -> Vec<Remark> {
    let port = HttpPort { service, port, set };
    let remarks = [port.check_tls(), port.check_proxy_protocol()]
        .into_iter()
        .flatten();
    let service_type = service.at(&["spec", "type"]).and_then(Node::as_str);
    if service_type
        .unwrap_or_default()
        .eq_ignore_ascii_case("LoadBalancer")
    {
        remarks.collect()
    } else {
        // The annotations do nothing until the Service's type is changed.
        remarks.map(Remark::into_warning).collect()
    }
}

impl HttpPort<'_> {
    fn check_tls(&self) -> Option<Remark> {
        let has_certificate = self.aws("ssl-cert").is_some();
        let ssl_ports = self.aws("ssl-ports");
        let terminates_tls = match &ssl_ports {
            Some(list) => has_certificate && self.is_listed(&list.value),
            None => has_certificate,
        };
        let clients_send_tls = self.port.number == 443 || &*self.port.name == "https";
        let declared = self.declaration();
        let or_declare = format!("or, if the pods do speak TLS: {}", (self.set)("https"));

        if let Some(backend) = self.aws("backend-protocol")
            && matches!(&*backend.value, "ssl" | "https")
        {
            let message = format!(
                "{declared}, but backend-protocol {} has TLS sent to it",
                backend.value
            );
            let fix = format!("Set backend-protocol to tcp or http {or_declare}");
            let remark = Code::LoadBalancerTls.at(backend.line, message, fix);
            if terminates_tls || clients_send_tls {
                return Some(remark);
            }
            if !has_certificate {
                return Some(remark.into_warning());
            }
        }

        let ssl_ports = ssl_ports?;
        if terminates_tls || !(clients_send_tls || self.is_listed(&ssl_ports.value)) {
            return None;
        }
        let (cause, fix) = if has_certificate {
            (
                "ssl-ports leaves it out",
                format!("Add {} to ssl-ports", self.port.number),
            )
        } else {
            (
                "there is no ssl-cert",
                "Add the annotation ssl-cert".to_owned(),
            )
        };
        let message = format!("{declared}, but {cause}, so its clients' TLS is passed on to it");
        Some(Code::LoadBalancerTls.at(ssl_ports.line, message, format!("{fix} {or_declare}")))
    }

    fn check_proxy_protocol(&self) -> Option<Remark> {
        let line = self
            .aws_proxy_protocol_line()
            .or_else(|| self.other_proxy_protocol_line())?;
        let message = format!(
            "{}, but each connection will begin with a PROXY header, which is a mismatch",
            self.declaration()
        );
        let fix = format!(
            "Turn the PROXY protocol off or, if the pods read it: {}",
            (self.set)("tcp")
        );
        Some(Code::LoadBalancerProxyProtocol.at(line, message, fix))
    }

    /// The line of the annotation that makes AWS send a PROXY header to this port.
    fn aws_proxy_protocol_line(&self) -> Option<u64> {
        if let Some(for_all) = self.aws("proxy-protocol")
            && for_all.value == "*"
        {
            return Some(for_all.line);
        }
        if let Some(list) = self.aws("proxy-protocol-per-target-group")
            && self.is_listed(&list.value)
        {
            return Some(list.line);
        }
        let attributes = self.aws("target-group-attributes")?;
        let list = attributes.value.replace(' ', "");
        if list
            .split(',')
            .any(|attribute| attribute == "proxy_protocol_v2.enabled=true")
        {
            return Some(attributes.line);
        }
        None
    }

    /// The line of the annotation that makes another cloud send a PROXY header to this port. Each
    /// cloud has a key of its own, and all of them name the protocol.
    fn other_proxy_protocol_line(&self) -> Option<u64> {
        let names_proxy_protocol = |text: &str| text.replace('-', "").contains("proxyprotocol");
        let annotations = self.service.at(&["metadata", "annotations"])?;
        for (key, node) in annotations.pairs("").ok()? {
            if !is_for_load_balancer(key) || key.starts_with(AWS_PREFIX) {
                continue;
            }
            let value = node
                .as_str()
                .unwrap_or_default()
                .trim()
                .to_ascii_lowercase();
            let is_switch = names_proxy_protocol(key) && !key.contains("health");
            let is_feature = key.ends_with("features") && names_proxy_protocol(&value);
            if is_feature || (is_switch && self.is_switched_on_by(&value)) {
                return Some(node.line);
            }
        }
        None
    }

    fn is_switched_on_by(&self, value: &str) -> bool {
        match value {
            "" | "false" | "none" | "off" | "no" | "0" | "disabled" => false,
            // These are versions of the protocol, not ports.
            "1" | "2" => true,
            _ if value.starts_with(|first: char| first.is_ascii_digit()) => self.is_listed(value),
            _ => true,
        }
    }

    /// One of AWS's annotations, unless it is absent or empty.
    fn aws(&self, name: &str) -> Option<Annotation> {
        let node = self
            .service
            .at(&["metadata", "annotations", &format!("{AWS_PREFIX}{name}")])?;
        let value = node.as_str()?.trim().to_ascii_lowercase();
        if value.is_empty() {
            return None;
        }
        Some(Annotation {
            line: node.line,
            value,
        })
    }

    /// Whether a list of port numbers and names covers this port.
    fn is_listed(&self, list: &str) -> bool {
        let number = self.port.number.to_string();
        list.split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .any(|item| item == "*" || item == number || item == &*self.port.name)
    }

    fn declaration(&self) -> String {
        let value = self.port.app_protocol.as_deref().unwrap_or_default();
        format!("port {} declares {value:?}", self.port.number)
    }
}
