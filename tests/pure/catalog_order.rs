//! No answer depends on the order of the objects, or on what has come and gone before them.

use std::net::IpAddr;

use portwise::{
    catalog::{Catalog, Change, Object, manifest},
    decide::{Destination, Overrides, decide},
    model::Limits,
};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::support::{catalog, seeded};

// The choices are few so that names, addresses and ports collide.
prop_compose! {
    fn port()(name in "[pq]?", number in 80..82, value in select(&["null", "http", "h2c", "ws", "tcp", "x"][..])) -> String {
        format!("{{name: '{name}', port: {number}, appProtocol: {value}}}")
    }
}

prop_compose! {
    fn endpoint()(host in 1..3, ready: bool, terminating: bool, pod in proptest::option::of(("[mn]", "[uv]"))) -> String {
        let pod = pod.map_or("null".into(), |(namespace, name)| format!("{{namespace: {namespace}, name: {name}}}"));
        format!("{{addresses: [10.0.0.{host}], conditions: {{ready: {ready}, terminating: {terminating}}}, targetRef: {pod}}}")
    }
}

prop_compose! {
    fn object()(is_service: bool, namespace in "[mn]", name in "[ab]", host in 2..5, ports in vec(port(), 0..3), endpoints in vec(endpoint(), 0..3)) -> String {
        let (ports, endpoints) = (ports.join(", "), endpoints.join(", "));
        if is_service {
            format!("kind: Service\nmetadata: {{name: {name}, namespace: {namespace}}}\nspec: {{clusterIP: 10.0.0.{host}, ports: [{ports}]}}\n")
        } else {
            format!(
                "kind: EndpointSlice\nmetadata: {{name: {name}{host}, namespace: {namespace}, labels: {{kubernetes.io/service-name: {name}}}}}\n\
                 ports: [{ports}]\nendpoints: [{endpoints}]\n"
            )
        }
    }
}

fn answers(catalog: &Catalog) -> Vec<String> {
    let addresses =
        (1..5).flat_map(|host| (80..82).map(move |port| ([10, 0, 0, host], port).into()));
    let destinations = addresses
        .map(Destination::Address)
        .chain(catalog.service_ports().map(Destination::Service));
    let decisions =
        destinations.map(|to| format!("{:?}", decide(&Overrides::new(), Some(catalog), to)));
    decisions.chain(catalog.service_ports().map(|port| format!("{:?}", port.endpoints()))).collect()
}

fn read(objects: &[String]) -> Vec<Object> {
    manifest::parse(objects.join("---\n").as_bytes(), &Limits::default()).unwrap().objects
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_order_gives_the_same_answers(mut objects in vec(object(), 1..10), seed: u64) {
        let before = answers(&catalog(&objects.join("---\n")));
        fastrand::Rng::with_seed(seed).shuffle(&mut objects);
        prop_assert_eq!(before, answers(&catalog(&objects.join("---\n"))));
    }

    #[test]
    fn an_excerpt_decides_as_the_whole_and_changes_only_where_touched(
        kept in vec(object(), 0..6), removed in vec(object(), 0..3), added in vec(object(), 0..3),
    ) {
        let change = Change { removed: read(&removed), added: read(&added) };
        let before: Catalog = read(&kept).into_iter().chain(change.removed.clone()).collect();
        let mut whole = before.clone();
        whole.apply(&change);
        for ip in (1..5).map(|host| IpAddr::from([10, 0, 0, host])) {
            let sent: serde_json::Value = whole.excerpt(ip).objects.iter().map(Object::to_json).collect();
            let excerpt: Catalog = manifest::object(&sent.into(), "").unwrap().objects.into_iter().collect();
            for to in (80..82).map(|port| Destination::Address((ip, port).into())) {
                let [a, b] = [&whole, &excerpt].map(|it| decide(&Overrides::new(), Some(it), to));
                prop_assert_eq!(a, b);
            }
            prop_assert!(before.excerpt(ip).objects == whole.excerpt(ip).objects || whole.touched_by(&change).contains(&ip));
        }
    }

    #[test]
    fn an_update_equals_a_fresh_start_and_leaves_snapshots_alone(
        kept in vec(object(), 0..6), removed in vec(object(), 0..4), added in vec(object(), 0..4),
    ) {
        let (kept, change) = (read(&kept), Change { removed: read(&removed), added: read(&added) });
        let snapshot: Catalog = kept.iter().chain(&change.removed).cloned().collect();
        let (before, mut updated) = (answers(&snapshot), snapshot.clone());
        updated.apply(&change);
        prop_assert_eq!(answers(&updated), answers(&kept.into_iter().chain(change.added).collect()));
        prop_assert_eq!(answers(&snapshot), before);
    }
}
