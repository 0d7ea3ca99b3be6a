//! No answer depends on the order of the objects, or on what has come and gone before them.

use std::net::{IpAddr, SocketAddr};

use portwise::{
    api::View,
    catalog::{Catalog, Change, Family, Locality, Object, ServicePort, manifest},
    decide::{Destination, Overrides, decide},
    model::{Limits, Peer, Plaintext},
    route::Routing,
};
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::json;

use crate::support::{catalog, seeded};

// The choices are few so that names, addresses and ports collide.
prop_compose! {
    fn port()(name in "[pq]?", number in 80..82, value in select(&["null", "http", "h2c", "ws", "tcp", "x"][..])) -> String {
        format!("{{name: '{name}', port: {number}, appProtocol: {value}}}")
    }
}

prop_compose! {
    fn endpoint()(
        host in 1..3, ready: bool, serving: bool, terminating: bool,
        pod in option::of(("[mn]", "[uv]")), node in "[xy]", zone in option::of("[yz]"),
    ) -> String {
        let pod = pod.map_or("null".into(), |(namespace, name)| format!("{{namespace: {namespace}, name: {name}}}"));
        let hints = zone.map_or("null".into(), |zone| format!("{{forZones: [{{name: {zone}}}]}}"));
        format!(
            "{{addresses: [10.0.0.{host}], conditions: {{ready: {ready}, serving: {serving}, terminating: {terminating}}}, \
             targetRef: {pod}, nodeName: {node}, hints: {hints}}}"
        )
    }
}

prop_compose! {
    fn service()(
        namespace in "[mn]", name in "[ab]", host in 2..5, ports in vec(port(), 0..3), policy in "Local|Cluster",
    ) -> String {
        let ports = ports.join(", ");
        format!(
            "kind: Service\nmetadata: {{name: {name}, namespace: {namespace}}}\n\
             spec: {{clusterIP: 10.0.0.{host}, internalTrafficPolicy: {policy}, ports: [{ports}]}}\n"
        )
    }
}

prop_compose! {
    fn slice()(
        namespace in "[mn]", name in "[ab]", number in 0..3, ports in vec(port(), 0..3), endpoints in vec(endpoint(), 0..3),
    ) -> String {
        format!(
            "kind: EndpointSlice\nmetadata: {{name: {name}{number}, namespace: {namespace}, labels: {{kubernetes.io/service-name: {name}}}}}\n\
             ports: [{}]\nendpoints: [{}]\n",
            ports.join(", "),
            endpoints.join(", "),
        )
    }
}

prop_compose! {
    fn route()(
        namespace in "[mn]", parent in "[ab]", port in "null|80|81", backend in "[ab]", weight in 0..3,
        kind in "Exact|PathPrefix|RegularExpression", year in 2024..2026, filters in r"\[(\{type: X\})?\]",
    ) -> String {
        // Two routes of one name are the same route, as in a cluster.
        let name = format!("{parent}-{port}-{backend}-{weight}-{kind}-{year}-{}", filters.len());
        format!(
            "kind: HTTPRoute\nmetadata: {{name: {name}, namespace: {namespace}, creationTimestamp: '{year}'}}\n\
             spec:\n  parentRefs: [{{group: '', kind: Service, name: {parent}, port: {port}}}]\n  \
             rules: [{{matches: [{{path: {{type: {kind}, value: /a}}}}], filters: {filters}, \
             backendRefs: [{{name: {backend}, port: 80, weight: {weight}}}]}}]\n"
        )
    }
}

prop_compose! {
    fn pod()(
        namespace in "[mn]", name in "[uv]", host in 1..3, year in 2024..2026, deleted in "null|'2026'",
        mode in "off|permissive|strict", skipped in 81..83,
    ) -> String {
        format!(
            "kind: Pod\nmetadata: {{name: {name}, namespace: {namespace}, creationTimestamp: '{year}', deletionTimestamp: {deleted}}}\n\
             status: {{podIP: 10.0.0.{host}}}\nspec:\n  serviceAccountName: {name}\n  initContainers:\n  \
             - {{name: portwise-redirect, args: [--skip-inbound-ports={skipped}]}}\n  \
             - {{name: portwise-proxy, args: [--mtls={mode}]}}\n"
        )
    }
}

fn object() -> impl Strategy<Value = String> {
    prop_oneof![3 => service(), 4 => slice(), 2 => route(), 2 => pod()]
}

fn ips() -> impl Iterator<Item = IpAddr> {
    (1..5).map(|host| IpAddr::from([10, 0, 0, host]))
}

/// All that a sidecar works out for one address.
fn answers_at(catalog: &Catalog, ip: IpAddr) -> Vec<String> {
    let mut answers = Vec::new();
    for address in (80..82).map(|port| SocketAddr::new(ip, port)) {
        let decision = decide(
            &Overrides::new(),
            Some(catalog),
            Destination::Address(address),
        );
        answers.push(format!("{decision:?}"));
        if catalog.service_at(ip).is_none() {
            answers.push(format!("{:?}", catalog.peer(address)));
        }
        let Some(port) = catalog.port_at(address) else {
            continue;
        };
        answers.extend(eligible_peers(catalog, port));
        let mut routes: Vec<_> = catalog
            .routes_of(port)
            .filter(|route| route.lacking.is_empty())
            .collect();
        routes.sort_by_key(|route| &route.name);
        for route in &routes {
            let rules: Vec<_> = route
                .rules
                .iter()
                .map(|rule| (&rule.matches, &rule.backends))
                .collect();
            answers.push(format!(
                "{route} {:?} {:?} {rules:?}",
                route.created, route.parents
            ));
        }
        for backend in routes
            .iter()
            .flat_map(|route| &route.rules)
            .flat_map(|rule| &rule.backends)
        {
            answers.extend(
                catalog
                    .ports_of(&backend.name)
                    .flat_map(|port| eligible_peers(catalog, port)),
            );
        }
    }
    answers
}

/// The endpoints that clients in a few places may use, each with the way to reach it.
fn eligible_peers(catalog: &Catalog, port: ServicePort) -> Vec<String> {
    let here = Locality {
        node: Some("x".into()),
        zone: Some("z".into()),
    };
    // A view has only its Service's slices, so another's cannot make an address pass for a pod.
    let peer = |address: &SocketAddr| match catalog.peer(*address) {
        Peer::Plain(Plaintext::Unknown) => Peer::Plain(Plaintext::NotMeshed),
        peer => peer,
    };
    let answer = |client| {
        let eligible = port.eligible(
            Family {
                is_ipv4: true,
                may_differ: false,
            },
            &client,
        );
        let peers: Vec<_> = eligible.iter().flatten().map(peer).collect();
        format!("{eligible:?} {peers:?}")
    };
    [Locality::default(), here].map(answer).into()
}

fn answers(catalog: &Catalog) -> Vec<String> {
    let mut answers: Vec<_> = ips().flat_map(|ip| answers_at(catalog, ip)).collect();
    for port in catalog.service_ports() {
        let decision = decide(&Overrides::new(), Some(catalog), Destination::Service(port));
        answers.push(format!("{decision:?} {:?}", port.endpoints()));
        answers.push(json!(Routing::of(&Overrides::new(), catalog, port)).to_string());
        answers.extend(eligible_peers(catalog, port));
    }
    answers
}

/// What a sidecar makes of the view for `ip`, once that has been sent.
fn as_received(whole: &Catalog, ip: IpAddr) -> Catalog {
    let sent = json!(View {
        address: ip,
        objects: whole.view(ip).objects,
        has_endpoints: true,
        has_pods: true,
        decode_error: None,
    });
    let received: View = serde_json::from_value(sent).unwrap();
    assert_eq!(received.decode_error, None);
    received.objects.into_iter().collect()
}

fn read(objects: &[String]) -> Vec<Object> {
    manifest::parse(objects.join("---\n").as_bytes(), &Limits::default())
        .unwrap()
        .objects
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_order_gives_the_same_answers(mut objects in vec(object(), 1..16), seed: u64) {
        let before = answers(&catalog(&objects.join("---\n")));
        fastrand::Rng::with_seed(seed).shuffle(&mut objects);
        prop_assert_eq!(before, answers(&catalog(&objects.join("---\n"))));
    }

    #[test]
    fn a_view_decides_as_the_whole_and_changes_only_where_touched(
        kept in vec(object(), 0..14), removed in vec(object(), 0..3), added in vec(object(), 0..3),
    ) {
        let change = Change { removed: read(&removed), added: read(&added) };
        let before: Catalog = read(&kept).into_iter().chain(change.removed.clone()).collect();
        let mut whole = before.clone();
        whole.apply(&change);
        for ip in ips() {
            let view = whole.view(ip).objects;
            prop_assert_eq!(answers_at(&as_received(&whole, ip), ip), answers_at(&whole, ip));
            prop_assert!(before.view(ip).objects == view || whole.touched_by(&change).contains(&ip));
        }
    }

    #[test]
    fn an_update_equals_a_fresh_start_and_leaves_snapshots_alone(
        kept in vec(object(), 0..6), removed in vec(object(), 0..4), added in vec(object(), 0..4),
    ) {
        let kept = read(&kept);
        let change = Change { removed: read(&removed), added: read(&added) };
        let snapshot: Catalog = kept.iter().chain(&change.removed).cloned().collect();
        let before = answers(&snapshot);
        let mut updated = snapshot.clone();
        updated.apply(&change);
        prop_assert_eq!(answers(&updated), answers(&kept.into_iter().chain(change.added).collect()));
        prop_assert_eq!(answers(&snapshot), before);
    }
}
