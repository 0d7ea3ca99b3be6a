//! What will break on another mesh, and the patch that mends it.

use std::collections::BTreeSet;

use super::{
    Basis, Fix, Hint, Mesh, MeshDecision, PortFacts, SurveyedPort, hints::Opener, linkerd, osm,
};
use crate::{
    core::model::{PortHandling, app_protocol},
    tools::lint::{Code, Finding},
};

/// The finding for one of `all` ports, with a `kubectl` command as its fix.
pub fn hazard(
    mesh: Mesh,
    port: &SurveyedPort,
    all: &[SurveyedPort],
    kubectl: &str,
) -> Option<Finding> {
    let (code, message, handling) = diagnose(mesh, port)?;
    Some(Finding {
        file: port.file.clone(),
        line: Some(port.line).filter(|line| *line > 0),
        object: format!("Service {}", port.service),
        level: code.level(),
        code,
        message: format!("port {}: {message}", port.facts.number),
        fix: match needs_annotation(mesh, port) {
            true => {
                annotate(port, all, |other| diagnose(mesh, other).is_some(), kubectl).into_text()
            }
            false => port.place.patch(port.value_for(mesh, handling), kubectl),
        },
    })
}

/// What is wrong, and the handling that the port should have.
fn diagnose(mesh: Mesh, port: &SurveyedPort) -> Option<(Code, String, PortHandling)> {
    let rules = mesh.rules();
    let title = rules.title;
    let MeshDecision {
        handling,
        reason,
        why,
        ..
    } = (rules.decide)(&port.facts);
    let value = port.facts.app_protocol.as_deref();
    let meant = value.and_then(|value| app_protocol::handling(value).ok());
    let opaque = |code, message| Some((code, message, PortHandling::Opaque));
    if reason == Basis::Unsupported {
        return Some((
            Code::MeshDropsPort,
            format!("on {title}, {why}"),
            meant.unwrap_or(PortHandling::Opaque),
        ));
    }
    if let Some(Hint {
        title: protocol,
        opener,
        ..
    }) = port.hint
    {
        let seems = format!("it seems to carry {protocol}");
        if handling.is_http() {
            return opaque(
                Code::MeshAssumesHttp,
                format!("{seems}, but {title} takes it for HTTP: {why}"),
            );
        }
        let stalls = match (mesh, opener) {
            (Mesh::Osm, Opener::Server) if !osm::is_server_first(&port.facts) => {
                Some("whose server speaks first, while OSM waits for the client")
            }
            _ if handling != PortHandling::Sniff => None,
            (Mesh::Linkerd, Opener::Server) => Some(
                "whose server speaks first, so each connection waits 10 s for Linkerd's sniffer",
            ),
            (_, Opener::Server) => Some(
                "whose server speaks first, so each connection waits for ever for Istio's sniffer",
            ),
            (Mesh::Istio, Opener::ShortWord) => Some(
                "whose commands such as ruok have no line end, for which Istio's sniffer waits",
            ),
            _ => None,
        };
        if let Some(stalls) = stalls {
            return opaque(Code::MeshStalls, format!("{seems}, {stalls}: {why}"));
        }
    }
    let value = value?;
    if handling == PortHandling::Opaque
        && let Some(meant) = meant.filter(|meant| meant.is_http() && !needs_annotation(mesh, port))
    {
        let message = format!("{title} will neither balance nor count its requests: {why}");
        return Some((Code::MeshLosesHttp, message, meant));
    }
    if handling != PortHandling::Sniff {
        return None;
    }
    if needs_annotation(mesh, port) {
        let message = format!(
            "Linkerd sniffs it in spite of appProtocol {value:?}, since the Service is headless"
        );
        return opaque(Code::MeshIgnoresField, message)
            .filter(|_| meant.is_none_or(|meant| !meant.is_http()));
    }
    let by_name = (rules.decide)(&PortFacts {
        app_protocol: None,
        ..port.facts.clone()
    });
    let message = format!(
        "{title} sniffs it in spite of its name {:?}: {why}",
        port.facts.name
    );
    (by_name.reason == Basis::PortName).then_some((
        Code::MeshIgnoresField,
        message,
        by_name.handling,
    ))
}

/// Whether only an annotation of its pods can make a port opaque.
pub fn needs_annotation(mesh: Mesh, port: &SurveyedPort) -> bool {
    mesh == Mesh::Linkerd && port.facts.is_headless
}

/// The annotation replaces an earlier list, so it has each port of these pods that `needs_it`.
pub fn annotate<'a>(
    port: &SurveyedPort<'a>,
    all: &[SurveyedPort<'a>],
    needs_it: impl Fn(&SurveyedPort) -> bool,
    kubectl: &str,
) -> Fix {
    let target = SurveyedPort::target;
    let workload = port.workload.filter(|workload| !workload.is_owned);
    let siblings = || all.iter().filter(|other| port.shares_pods(other));
    let is_wanted = |other: &&SurveyedPort| other.facts.is_headless && needs_it(other);
    let mut numbers: BTreeSet<_> = siblings().filter(is_wanted).map(target).collect();
    let earlier = port.facts.pod_annotations.get(linkerd::OPAQUE_ANNOTATION);
    if earlier.is_none() {
        let declared = workload
            .into_iter()
            .flat_map(|workload| &workload.ports)
            .map(|port| port.number);
        numbers.extend(
            declared
                .chain(siblings().map(target))
                .filter(|number| linkerd::OPAQUE_PORTS.contains(number)),
        );
    }
    let items = earlier
        .cloned()
        .filter(|list| !list.is_empty())
        .into_iter()
        .chain(numbers.iter().map(u16::to_string));
    let list = items.collect::<Vec<_>>().join(",");
    match workload {
        Some(workload) => {
            let annotations = [(linkerd::OPAQUE_ANNOTATION.to_owned(), list)].into();
            Fix::Command(workload.annotate(&annotations, kubectl))
        }
        None => Fix::Words(format!(
            "Give its pods the annotation {}: {list:?}",
            linkerd::OPAQUE_ANNOTATION
        )),
    }
}

impl SurveyedPort<'_> {
    /// The `appProtocol` that gives this port `handling`, on `mesh` and in portwise.
    pub fn value_for(&self, mesh: Mesh, handling: PortHandling) -> &'static str {
        let server_speaks = osm::is_server_first(&self.facts)
            || self.hint.is_some_and(|hint| hint.opener == Opener::Server);
        match (mesh, handling) {
            (Mesh::Osm, PortHandling::Opaque) if server_speaks => osm::SERVER_FIRST,
            _ => mesh.spelling(handling),
        }
    }
}
