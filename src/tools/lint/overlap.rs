//! Conflicts between Services that have no slices yet, found through their selectors.

use std::collections::{BTreeMap, HashMap};

use crate::core::{
    catalog::{Kind, Name, Port},
    decide::{Place, agree},
    model::{PortHandling, Reason, app_protocol::handling_or_opaque},
};

type Labels = BTreeMap<String, String>;

/// One port of a Service that has a selector.
pub struct Selection {
    pub service: Name,
    pub port: Port,
    pub selector: Labels,
    /// A number or a name.
    pub target: String,
}

pub struct Pods {
    pub namespace: std::sync::Arc<str>,
    pub labels: Labels,
    pub ports: Vec<(String, u16)>,
}

/// Selections that lead to one port of one pod, and disagree.
pub struct Conflict<'a> {
    pub rivals: Vec<&'a Selection>,
    target: String,
    pub handling: PortHandling,
}

pub fn conflicts<'a>(selections: &'a [Selection], workloads: &[Pods]) -> Vec<Conflict<'a>> {
    let mut uses = HashMap::<_, usize>::new();
    selections
        .iter()
        .flat_map(|it| &it.selector)
        .for_each(|label| *uses.entry(label).or_default() += 1);
    // Each is filed under its rarest label, so that one which all share costs nothing.
    let mut by_label = HashMap::<_, Vec<_>>::new();
    for selection in selections
        .iter()
        .filter(|it| it.port.app_protocol.is_some())
    {
        let rarest = selection.selector.iter().min_by_key(|label| uses[label]);
        by_label
            .entry((&selection.service.namespace, rarest))
            .or_default()
            .push(selection);
    }
    // Whatever its workload, a Service's pods have at least the labels that it selects.
    let selected = selections
        .iter()
        .map(|it| (&it.service.namespace, &it.selector, &[][..]));
    let pods = workloads
        .iter()
        .map(|it| (&it.namespace, &it.labels, &it.ports[..]))
        .chain(selected);
    let mut found = BTreeMap::new();
    for (namespace, labels, ports) in pods {
        let mut by_port = BTreeMap::<_, Vec<&Selection>>::new();
        let near = labels
            .iter()
            .filter_map(|label| by_label.get(&(namespace, Some(label))))
            .flatten();
        for selection in near.filter(|it| it.selects(labels)) {
            let named = ports.iter().find(|(name, _)| *name == selection.target);
            let target = named.map_or(selection.target.clone(), |(_, number)| number.to_string());
            by_port.entry(target).or_default().push(selection);
        }
        for (target, mut rivals) in by_port {
            let values = rivals
                .iter()
                .map(|it| handling_or_opaque(it.port.app_protocol.as_deref()));
            if let (handling, Reason::Conflict) = agree(values) {
                rivals.sort_by_key(|it| (&it.service, it.port.index));
                let key: Vec<_> = rivals
                    .iter()
                    .map(|it| (&it.service, it.port.index))
                    .collect();
                found.entry(key).or_insert(Conflict {
                    rivals,
                    target,
                    handling,
                });
            }
        }
    }
    found.into_values().collect()
}

impl Selection {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.selector
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn place(&self) -> Place {
        Place::new(Kind::Service, &self.service, &self.port)
    }
}

impl std::fmt::Display for Conflict<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            rivals,
            target,
            handling,
        } = self;
        let each = rivals.iter().map(|it| {
            format!(
                "{} declares {:?}",
                it.place(),
                it.port.app_protocol.as_deref().unwrap_or_default()
            )
        });
        let each = each.collect::<Vec<_>>().join("; ");
        write!(
            f,
            "declarations disagree on port {target} of the same pods, so it is {handling} there: {each}"
        )
    }
}
