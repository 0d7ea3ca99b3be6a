//! Conflicts between Services that have no slices yet, found through their selectors.

use std::collections::{BTreeMap, HashMap};

use crate::{
    catalog::{Name, Port},
    decide::agree,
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

/// Each set of selections that lead to one port of one pod and disagree, with that port and what it
/// would get.
pub fn conflicts<'a>(
    selections: &'a [Selection],
    workloads: &[Pods],
) -> Vec<(Vec<&'a Selection>, String, PortHandling)> {
    let mut by_label = HashMap::<_, Vec<_>>::new();
    for selection in selections.iter().filter(|it| it.port.app_protocol.is_some()) {
        let key = (&selection.service.namespace, selection.selector.first_key_value());
        by_label.entry(key).or_default().push(selection);
    }
    // Whatever its workload, a Service's pods have at least the labels that it selects.
    let selected = selections.iter().map(|it| (&it.service.namespace, &it.selector, &[][..]));
    let pods =
        workloads.iter().map(|it| (&it.namespace, &it.labels, &it.ports[..])).chain(selected);
    let mut found = BTreeMap::new();
    for (namespace, labels, ports) in pods {
        let mut by_port = BTreeMap::<_, Vec<&Selection>>::new();
        let near =
            labels.iter().filter_map(|label| by_label.get(&(namespace, Some(label)))).flatten();
        for selection in
            near.filter(|it| it.selector.iter().all(|(key, it)| labels.get(key) == Some(it)))
        {
            let named = ports.iter().find(|(name, _)| *name == selection.target);
            let target = named.map_or(selection.target.clone(), |(_, number)| number.to_string());
            by_port.entry(target).or_default().push(selection);
        }
        for (target, mut rivals) in by_port {
            let values =
                rivals.iter().map(|it| handling_or_opaque(it.port.app_protocol.as_deref()));
            if let (handling, Reason::Conflict) = agree(values) {
                rivals.sort_by_key(|it| (&it.service, it.port.index));
                let key: Vec<_> = rivals.iter().map(|it| (&it.service, it.port.index)).collect();
                found.entry(key).or_insert((rivals, target, handling));
            }
        }
    }
    found.into_values().collect()
}
