//! `portwise migrate`: what another mesh's port names and annotations are in portwise's terms.
//!
//! All that is not a command is printed as a comment, so the output can be run.

use std::{collections::BTreeSet, io::Write};

use anyhow::Result;
use serde::Serialize;

use super::{
    Annotations, Basis, Mesh, MeshDecision, PortFacts, Survey, SurveyedPort, hints, kuma, linkerd,
    survey::Workload,
};
use crate::{
    core::model::{PortHandling, app_protocol, printable, shell_word},
    inject::annotations::{Key, Options, PREFIX, SWITCH, switch},
    tools::{Format, Scope, Source, output},
};

/// The most ports of one list of opaque ports that become overrides.
const MAX_OVERRIDES: usize = 256;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    object: String,
    message: String,
    /// `None` for what has no equivalent.
    command: Option<String>,
    /// How the command changes the old mesh's behaviour, if it does.
    alters_old_mesh: Option<String>,
}

struct Migration<'a> {
    from: Mesh,
    kubectl: &'a str,
    steps: Vec<Step>,
}

pub async fn run(from: Mesh, source: &Source, scope: &Scope, format: Format) -> Result<()> {
    let survey = source.survey(scope).await?;
    let kubectl = source.kubectl();
    let mut migration = Migration {
        from,
        kubectl: &kubectl,
        steps: Vec::new(),
    };
    migration.add_all(&survey);
    let out = &mut output::stdout();
    if format == Format::Json {
        writeln!(out, "{}", output::json(&migration.steps, true)?)?;
        return Ok(out.flush()?);
    }
    let title = from.rules().title;
    for Step {
        object,
        message,
        command,
        alters_old_mesh,
    } in &migration.steps
    {
        writeln!(out, "# {}", printable(&format!("{object}: {message}.")))?;
        if let Some(effect) = alters_old_mesh {
            writeln!(
                out,
                "# {}",
                printable(&format!("This changes {title} too: {effect}."))
            )?;
        }
        writeln!(
            out,
            "{}",
            command
                .as_ref()
                .map_or(String::new(), |command| format!("{command}\n"))
        )?;
    }
    if migration.steps.is_empty() {
        writeln!(
            out,
            "# Nothing here depends on {title}'s port names or annotations."
        )?;
    }
    Ok(out.flush()?)
}

impl Migration<'_> {
    fn add_all(&mut self, survey: &Survey) {
        let ports = survey.ports();
        for namespace in survey
            .services
            .iter()
            .map(|it| &it.name.namespace)
            .collect::<BTreeSet<_>>()
        {
            let own: Vec<_> = ports
                .iter()
                .filter(|it| it.service.namespace == *namespace)
                .collect();
            for port in &own {
                self.add_port(port, &own);
            }
        }
        for service in &survey.services {
            let is_for_ports = |key: &str| {
                key == linkerd::OPAQUE_ANNOTATION || key.ends_with(kuma::PROTOCOL_ANNOTATION)
            };
            let others = service.annotations.keys().filter(|key| !is_for_ports(key));
            self.add_leftovers(&format!("Service {}", service.name), others);
        }
        for (name, annotations) in &survey.namespaces {
            let object = format!("Namespace {name}");
            let ours = self.translate(&object, annotations);
            let words = ours
                .iter()
                .map(|(key, value)| shell_word(&format!("{key}={value}")).to_string());
            let words = words.collect::<Vec<_>>().join(" ");
            let command = format!(
                "{} annotate --overwrite namespace {} {words}",
                self.kubectl,
                shell_word(name)
            );
            if !ours.is_empty() {
                let message = "its annotations become defaults for its pods".to_owned();
                self.steps.push(Step {
                    object,
                    message,
                    command: Some(command),
                    alters_old_mesh: None,
                });
            }
        }
        for workload in survey
            .workloads
            .values()
            .flatten()
            .filter(|workload| !workload.is_owned)
        {
            self.add_workload(workload);
        }
    }

    /// The handling that keeps a port as the old mesh has it.
    fn wanted(&self, port: &SurveyedPort) -> PortHandling {
        let before = (self.from.rules().decide)(&port.facts);
        let declared = port.facts.app_protocol.as_deref();
        let ours = app_protocol::handling_or_opaque(declared);
        match before.reason {
            // A default is a guess, and portwise's sniffer makes a better one.
            Basis::Default
                if declared.is_none() && before.handling.is_http() && port.hint.is_some() =>
            {
                PortHandling::Opaque
            }
            Basis::PortName | Basis::Annotation if declared.is_none() => before.handling,
            // portwise takes a value that it does not know for opaque.
            Basis::Declared | Basis::Annotation if before.handling.is_http() && !ours.is_http() => {
                before.handling
            }
            _ => ours,
        }
    }

    /// Why it would be rash to declare a port as the old mesh has it. portwise obeys a declaration.
    fn doubt<'a>(
        &self,
        port: &SurveyedPort<'a>,
        before: &MeshDecision,
        neighbours: &[&SurveyedPort<'a>],
    ) -> Option<String> {
        let name = &port.facts.name;
        if !self.wanted(port).is_http() {
            let is_by_accident = before.reason == Basis::PortName
                && ["mongo-", "mysql-", "redis-"]
                    .iter()
                    .any(|word| name.starts_with(word))
                && hints::says_http(name);
            return is_by_accident.then(|| "its name suggests HTTP".to_owned());
        }
        if let Some(hint) = port.hint {
            return Some(format!("it seems to carry {}", hint.title));
        }
        if port.has_load_balancer_settings {
            return Some("its load balancer may send it TLS or a PROXY header".to_owned());
        }
        let rival = neighbours.iter().find(|other| {
            other.target() == port.target()
                && port.shares_pods(other)
                && self.wanted(other) == PortHandling::Opaque
        });
        rival.map(|other| {
            format!(
                "Service {} has the same port of these pods opaque",
                other.service
            )
        })
    }

    fn add_port<'a>(&mut self, port: &SurveyedPort<'a>, neighbours: &[&SurveyedPort<'a>]) {
        let rules = self.from.rules();
        let before = (rules.decide)(&port.facts);
        let ours = app_protocol::handling_or_opaque(port.facts.app_protocol.as_deref());
        let wanted = self.wanted(port);
        let object = format!("Service {}", port.service);
        let title = rules.title;
        let message = format!(
            "port {} is {} on {title}, since {}",
            port.facts.number, before.handling, before.why
        );
        if wanted == ours {
            if ours.is_http() && before.handling == PortHandling::Opaque {
                let message = format!("{message}. portwise will handle it as {ours}");
                self.steps.push(Step {
                    object,
                    message,
                    command: None,
                    alters_old_mesh: None,
                });
            }
            return;
        }
        if let Some(doubt) = self.doubt(port, &before, neighbours) {
            return self.add_note(
                &object,
                format!("{message}. It is left as it is, since {doubt}"),
            );
        }
        let message = match port.hint.filter(|_| before.reason == Basis::Default) {
            Some(hint) => format!("{message}. It seems to carry {}", hint.title),
            None => message,
        };
        // Istio tells these from plain TCP.
        let own_word = port.facts.name.split('-').next().filter(|word| {
            self.from == Mesh::Istio
                && ["https", "tls", "mongo", "mysql", "redis", "grpc"].contains(word)
        });
        let value = match own_word {
            Some(_) if port.facts.name.starts_with("grpc-web") => "grpc-web",
            Some(word) if before.reason == Basis::PortName => word,
            _ => port.value_for(self.from, wanted),
        };
        let after = (rules.decide)(&PortFacts {
            app_protocol: Some(value.to_owned()),
            ..port.facts.clone()
        });
        let alters_old_mesh = (after.handling != before.handling)
            .then(|| format!("the port becomes {}", after.handling));
        self.steps.push(Step {
            object,
            message,
            command: Some(port.place.patch(value, self.kubectl)),
            alters_old_mesh,
        });
    }

    fn add_workload(&mut self, workload: &Workload) {
        let object = format!("{} {}", workload.kind, workload.name);
        let mut ours = self.translate(&object, &workload.annotations);
        let mut settings = workload.annotations.iter().chain(&workload.labels);
        if settings
            .clone()
            .any(|(key, value)| self.is_opt_out(key, value))
            && settings.all(|(key, _)| key != SWITCH)
        {
            ours.insert(SWITCH.to_owned(), "disabled".to_owned());
        }
        if ours.is_empty() {
            return;
        }
        let keys = ours.keys().cloned().collect::<Vec<_>>().join(", ");
        let step = match &*workload.kind {
            "pod" | "job" => {
                let pairs: Vec<_> = ours
                    .iter()
                    .map(|(key, value)| format!("{key}: {value:?}"))
                    .collect();
                let message = format!(
                    "it cannot be changed, so create it anew with {}",
                    pairs.join(", ")
                );
                Step {
                    object,
                    message,
                    command: None,
                    alters_old_mesh: None,
                }
            }
            _ => Step {
                object,
                message: format!("its pods' annotations become {keys}"),
                command: Some(workload.annotate(&ours, self.kubectl)),
                alters_old_mesh: Some("the pods are recreated".to_owned()),
            },
        };
        self.steps.push(step);
    }

    fn is_opt_out(&self, key: &str, value: &str) -> bool {
        self.is_theirs(key) && key.contains("inject") && switch(value) == Ok(false)
    }

    fn is_theirs(&self, key: &str) -> bool {
        key.split('/')
            .next()
            .is_some_and(|own| own.ends_with(self.from.rules().domain))
    }

    /// Returns the annotations of ours that are still missing, and notes those that have none.
    fn translate(&mut self, object: &str, annotations: &Annotations) -> Annotations {
        let mut ours = Annotations::new();
        let mut leftovers = Vec::new();
        for (key, value) in annotations
            .iter()
            .filter(|(_, value)| !value.trim().is_empty())
        {
            let same = self
                .from
                .rules()
                .equivalents
                .iter()
                .filter(|(theirs, _)| theirs == key);
            let mut found: Vec<_> = same
                .map(|(_, own)| (*own, value.replace(' ', "")))
                .collect();
            if self.from == Mesh::Linkerd && key == linkerd::OPAQUE_ANNOTATION {
                found.extend(overrides(value).map(|list| (Key::Protocols, list)));
                for item in value
                    .split(',')
                    .filter(|item| linkerd::ranges(item).count() == 0)
                {
                    let note = format!("{key} has {item:?}, which is no number; declare it tcp");
                    self.add_note(object, note);
                }
            }
            let mut found: Vec<_> = found
                .into_iter()
                .map(|(own, value)| (format!("{PREFIX}{own}"), value))
                .collect();
            found.retain(|annotation| Options::read([annotation.clone()], &[]).is_ok());
            if found.is_empty() && !self.is_opt_out(key, value) {
                leftovers.push(key);
            }
            for (own, value) in found {
                match annotations.get(&own) {
                    None => _ = ours.insert(own, value),
                    Some(earlier) if *earlier == value => {}
                    Some(_) => self.add_note(
                        object,
                        format!("it has {own} already; add {value:?} to that"),
                    ),
                }
            }
        }
        self.add_leftovers(object, leftovers);
        ours
    }

    fn add_leftovers<'k>(&mut self, object: &str, keys: impl IntoIterator<Item = &'k String>) {
        let theirs = keys
            .into_iter()
            .map(String::as_str)
            .filter(|key| self.is_theirs(key));
        let (switches, others): (Vec<_>, Vec<_>) = theirs.partition(|key| key.contains("inject"));
        if !switches.is_empty() {
            let message = format!(
                "to switch, replace {} with the label {SWITCH}=enabled; a pod can have only one mesh",
                switches.join(", ")
            );
            self.add_note(object, message);
        }
        if !others.is_empty() {
            self.add_note(
                object,
                format!("no equivalent is known for {}", others.join(", ")),
            );
        }
    }

    fn add_note(&mut self, object: &str, message: String) {
        self.steps.push(Step {
            object: object.to_owned(),
            message,
            command: None,
            alters_old_mesh: None,
        });
    }
}

/// The numbers among Linkerd's opaque ports as a value of `portwise.io/protocols`, if they fit.
fn overrides(list: &str) -> Option<String> {
    let each = linkerd::ranges(list)
        .flatten()
        .take(MAX_OVERRIDES + 1)
        .map(|port| format!("{port}=tcp"));
    let each: Vec<_> = each.collect();
    (1..=MAX_OVERRIDES)
        .contains(&each.len())
        .then(|| each.join(","))
}
