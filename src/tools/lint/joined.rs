//! What shows only once all the objects stand together.

use std::collections::BTreeSet;

use super::{Code, Linter, finding::Remark, overlap, overlap::Selection, values};
use crate::{
    core::{
        catalog::{Catalog, Claim, Kind, Name, Object, Port, ServicePort, Slice, Source},
        decide::{Destination, Overrides, Place, decide, places},
        model::{
            PortHandling, Reason,
            app_protocol::{self, handling_or_opaque},
        },
    },
    tools::meshes::by_number,
};

/// A remark on one port of an object, whose line is yet to be looked up.
pub type Note = (Kind, Name, u16, Remark);

pub fn check(linter: &Linter, catalog: &Catalog) -> Vec<Note> {
    let mut notes = Vec::new();
    let mut said = BTreeSet::new();
    for object in &linter.manifest.objects {
        let Object::Slice(slice) = object else {
            continue;
        };
        for port in &slice.ports {
            notes.extend(disagreement(linter, catalog, slice, port));
            for address in slice
                .endpoints
                .iter()
                .map(|it| (it.address, port.number).into())
            {
                let to = Destination::Address(address);
                let decision = decide(&Overrides::new(), Some(catalog), to);
                if decision.reason == Reason::Conflict && said.insert(places(catalog, to)) {
                    let message = decision.warnings().pop().unwrap_or_default();
                    let message = format!("at {address}, {message}");
                    notes.extend(conflict(
                        linter,
                        places(catalog, to),
                        message,
                        decision.handling,
                    ));
                }
                let is_own =
                    |claim: &Claim| std::ptr::eq(claim.port, port) && port.app_protocol.is_some();
                for (_, why) in catalog
                    .silenced(address)
                    .iter()
                    .filter(|(claim, _)| is_own(claim))
                {
                    // Kubernetes' own slices catch up by themselves.
                    if slice.source != Source::Service {
                        let message =
                            format!("its declaration does not count for {address}, since {why}");
                        let fix = "Declare the port on a Service in the pod's own namespace";
                        notes.push((
                            slice.kind,
                            slice.name.clone(),
                            port.index,
                            Code::IgnoredDeclaration.at(0, message, fix),
                        ));
                    }
                }
            }
        }
    }
    for promised in overlap::conflicts(&linter.selections, &linter.workloads) {
        let places: Vec<_> = promised.rivals.iter().map(|it| it.place()).collect();
        // Where there are slices, they have shown it.
        if !said
            .iter()
            .any(|earlier| places.iter().all(|place| earlier.contains(place)))
        {
            notes.extend(conflict(
                linter,
                places,
                promised.to_string(),
                promised.handling,
            ));
        }
    }
    notes.extend(
        linter
            .selections
            .iter()
            .filter_map(|it| known_by_name(linter, it)),
    );
    notes.extend(
        catalog
            .service_ports()
            .filter_map(|port| no_endpoints(linter, catalog, port)),
    );
    notes
}

/// It is put on the declaration that is the likeliest to be wrong, and has a fix for either truth.
fn conflict(
    linter: &Linter,
    places: Vec<Place>,
    message: String,
    handling: PortHandling,
) -> Option<Note> {
    let declared = places.iter().filter(|place| place.app_protocol.is_some());
    let (http, opaque): (Vec<_>, Vec<_>) = declared.partition(|place| place.handling().is_http());
    let set = |places: &[&Place], value: &str| {
        places
            .iter()
            .map(|place| linter.set(place, value))
            .collect::<Vec<_>>()
            .join("; ")
    };
    let http_value = http.last()?.app_protocol.as_deref()?;
    let if_not_http = format!("Unless it carries HTTP: {}", set(&http, "tcp"));
    let if_http = format!("If it carries HTTP: {}", set(&opaque, http_value));
    let (suspect, fix) = match opaque.last() {
        _ if handling != PortHandling::Opaque => {
            (http.last()?, "Declare one value in all".to_owned())
        }
        None => (http.last()?, if_not_http),
        Some(_) if is_likely_opaque(&places, &opaque, &http) => {
            (http.last()?, format!("{if_not_http}. {if_http}"))
        }
        Some(suspect) => (suspect, format!("{if_http}. {if_not_http}")),
    };
    let remark = Code::Conflict
        .at(0, message, fix)
        .if_sure(handling == PortHandling::Opaque);
    let name = Name {
        name: suspect.name.as_str().into(),
        namespace: suspect.namespace.as_str().into(),
    };
    Some((suspect.kind, name, suspect.index, remark))
}

/// Whether the side of a conflict that says opaque has the better case: a well-known port number,
/// a protocol's name where `tcp` could be a habit, or the majority.
fn is_likely_opaque(all: &[Place], opaque: &[&Place], http: &[&Place]) -> bool {
    let mut values = opaque
        .iter()
        .filter_map(|place| place.app_protocol.as_deref());
    let names_protocol =
        |value: &str| app_protocol::handling(value).is_ok() && !value.eq_ignore_ascii_case("tcp");
    all.iter().any(|place| by_number(place.port).is_some())
        || values.any(names_protocol)
        || opaque.len() > http.len()
}

/// A named target port may stand for a well-known number, which only its workload shows.
fn known_by_name(linter: &Linter, selection: &Selection) -> Option<Note> {
    let (
        Selection {
            service,
            port,
            target,
            ..
        },
        place,
    ) = (selection, selection.place());
    if !place.handling().is_http() || target.parse::<u16>().is_ok() {
        return None;
    }
    let pods = linter
        .workloads
        .iter()
        .filter(|it| it.namespace == service.namespace && selection.selects(&it.labels));
    let (_, number) = pods
        .flat_map(|it| &it.ports)
        .find(|(name, _)| name == target)?;
    let (value, set) = (port.app_protocol.as_deref(), &|value: &str| {
        linter.set(&place, value)
    });
    let check = |target| {
        values::check(&values::Subject {
            line: 0,
            number: port.number,
            target,
            is_fronted: true,
            value,
            set,
        })
    };
    let remark = check(Some(*number)).filter(|_| check(None).is_none())?;
    Some((Kind::Service, service.clone(), port.index, remark))
}

fn disagreement(linter: &Linter, catalog: &Catalog, slice: &Slice, port: &Port) -> Option<Note> {
    let service = slice.service.as_ref()?;
    let own = port.app_protocol.as_deref();
    let differs = |value: &&str| {
        handling_or_opaque(Some(value)) != handling_or_opaque(own)
            && !own.is_some_and(|it| it.eq_ignore_ascii_case(value))
    };
    let value = catalog
        .declared_ports(service, &port.name)
        .filter_map(|it| it.app_protocol.as_deref())
        .find(differs)?;
    let own = own.map_or("nothing".to_owned(), |it| format!("{it:?}"));
    let message = format!(
        "port {} declares {own} where Service {service} declares {value:?}, and the slice wins",
        port.number
    );
    let place = match slice.source {
        Source::Endpoints => Place::new(Kind::Endpoints, service, port),
        _ => Place::new(slice.kind, &slice.name, port),
    };
    let fix = format!("If the Service is right: {}", linter.set(&place, value));
    Some((
        slice.kind,
        slice.name.clone(),
        port.index,
        Code::SliceDisagrees.at(0, message, fix),
    ))
}

/// A Service with a selector gets its slices from the cluster, so only the others are asked.
fn no_endpoints(linter: &Linter, catalog: &Catalog, port: ServicePort) -> Option<Note> {
    let own = catalog
        .declared_ports(port.service, port.name)
        .find(|it| it.number == port.number)?;
    if !linter.selectorless.contains(port.service) || !port.endpoints().is_empty() {
        return None;
    }
    let why = port
        .why_unlisted()
        .unwrap_or_else(|| "its slices are empty".to_owned());
    let message = format!(
        "port {} has no endpoints: the Service has no selector, and {why}",
        port.number
    );
    let fix = "Add spec.selector, or an EndpointSlice with that label and a port of the same name";
    Some((
        Kind::Service,
        port.service.clone(),
        own.index,
        Code::NoEndpoints.at(0, message, fix),
    ))
}
