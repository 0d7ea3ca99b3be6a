//! Every rule of the decision.

use portwise::{
    catalog::Catalog,
    decide::{Decision, Destination, Overrides, decide},
    model::Target,
};

use crate::support::catalog;

fn decision(overrides: &Overrides, catalog: &Catalog, target: &str) -> Decision {
    let destination = match target.parse().unwrap() {
        Target::Address(address) => Destination::Address(address),
        Target::Service(service) => Destination::Service(catalog.service_port(&service).unwrap()),
    };
    decide(overrides, Some(catalog), destination)
}

/// `HANDLING REASON`.
fn verdict(catalog: &Catalog, target: &str) -> String {
    let Decision {
        handling, reason, ..
    } = decision(&Overrides::new(), catalog, target);
    format!("{handling} {reason}")
}

/// A slice of the Service `namespace/service`, with one endpoint at 10.0.0.1.
fn slice(service: &str, ports: &str, endpoint: &str) -> String {
    let (namespace, service) = service.split_once('/').unwrap_or(("default", service));
    format!(
        "---\nkind: EndpointSlice\n\
         metadata: {{name: {service}-1, namespace: {namespace}, labels: {{kubernetes.io/service-name: {service}}}}}\n\
         ports: [{ports}]\nendpoints: [{{addresses: [10.0.0.1], {endpoint}}}]\n"
    )
}

fn declaring(service: &str, value: &str, endpoint: &str) -> String {
    slice(
        service,
        &format!("{{port: 80, appProtocol: {value}}}"),
        endpoint,
    )
}

/// The verdict on 10.0.0.1:80, which must be the same in either order.
fn together(first: &str, second: &str) -> String {
    let one = verdict(&catalog(&format!("{first}{second}")), "10.0.0.1:80");
    assert_eq!(
        one,
        verdict(&catalog(&format!("{second}{first}")), "10.0.0.1:80")
    );
    one
}

const DUMPS: [&str; 2] = [
    include_str!("../data/cluster-dump.yaml"),
    include_str!("../data/cluster-dump.json"),
];

#[test]
fn all_thirteen_kafka_and_zookeeper_ports_of_a_real_cluster() {
    let kafka = ["kafka.samples", "10.96.116.25", "10.244.0.9", "10.244.0.12"];
    let zookeeper = ["zookeeper.samples", "10.96.115.142", "10.244.0.10"];
    let expected = [
        (&kafka[..], &[9092, 9071, 9072, 7203][..], "opaque declared"),
        (&kafka, &[8090, 7777, 7778], "http1 declared"),
        (&zookeeper, &[2181, 2888, 3888, 7203], "opaque declared"),
        (&zookeeper, &[7777, 7778], "http1 declared"),
    ];
    assert_eq!(
        expected
            .iter()
            .map(|(_, ports, _)| ports.len())
            .sum::<usize>(),
        13
    );
    for cluster in DUMPS.map(catalog) {
        for (hosts, ports, handling) in expected {
            for target in hosts
                .iter()
                .flat_map(|host| ports.iter().map(move |port| format!("{host}:{port}")))
            {
                assert_eq!(verdict(&cluster, &target), handling, "{target}");
            }
        }
    }
}

#[test]
fn the_other_services_of_a_real_cluster() {
    let cluster = catalog(DUMPS[0]);
    for (target, expected) in [
        ("kafka-headless:internal", "opaque declared"),
        // A named target port has another number on each pod.
        ("10.244.0.13:8080", "http1 declared"),
        ("10.244.0.14:8081", "http1 declared"),
        ("10.244.0.14:8080", "sniff sniffed"),
        ("10.96.205.105:80", "http1 declared"),
        ("10.96.205.105:8080", "sniff sniffed"),
        // No pods, so the Service's own port counts.
        ("10.96.71.177:80", "http1 declared"),
        // Not ready, and declared all the same.
        ("10.244.0.11:8080", "http1 declared"),
        ("[::ffff:10.244.0.9]:9092", "opaque declared"),
        // The key is the address, never the port alone.
        ("10.244.0.10:8090", "sniff sniffed"),
        ("192.0.2.1:9092", "sniff sniffed"),
    ] {
        assert_eq!(verdict(&cluster, target), expected, "{target}");
    }
}

#[test]
fn each_value_in_any_letter_case() {
    for (values, handling) in [
        ("http HTTP grpc-web", "http1"),
        ("kubernetes.io/h2c h2c H2C grpc GRPC http2 Http2", "h2c"),
        ("kubernetes.io/ws ws WS", "websocket"),
        (
            "tcp TCP tls https HTTPS kubernetes.io/wss wss linkerd.io/opaque linkerd.io/tcp",
            "opaque",
        ),
        ("tcp-server-first kafka zookeeper mysql redis", "opaque"),
    ] {
        for value in values.split(' ') {
            let made = decision(
                &Overrides::new(),
                &catalog(&declaring("a", value, "")),
                "10.0.0.1:80",
            );
            assert_eq!(
                (made.handling.into_str(), made.reason.into_str()),
                (handling, "declared"),
                "{value}"
            );
            assert_eq!(made.warnings(), [""; 0], "{value}");
        }
    }
}

#[test]
fn a_doubtful_value_is_opaque_with_a_warning() {
    for (value, cause) in [
        ("HTTP2", "TLS on GKE"),
        ("htpp", "not a known"),
        ("''", "not a known"),
    ] {
        let made = decision(
            &Overrides::new(),
            &catalog(&declaring("a", value, "")),
            "10.0.0.1:80",
        );
        assert_eq!(
            (made.handling.into_str(), made.reason.into_str()),
            ("opaque", "declared")
        );
        assert!(made.warnings()[0].contains(cause), "{:?}", made.warnings());
    }
}

#[test]
fn a_port_name_declares_nothing() {
    assert_eq!(
        verdict(
            &catalog(&slice("a", "{name: http, port: 80}", "")),
            "10.0.0.1:80"
        ),
        "sniff sniffed"
    );
}

#[test]
fn an_override_wins_even_without_discovery() {
    let overrides = Overrides::from([(80, "opaque".parse().unwrap())]);
    let made = decision(
        &overrides,
        &catalog(&declaring("a", "http", "")),
        "10.0.0.1:80",
    );
    assert_eq!(
        (made.handling.into_str(), made.reason.into_str()),
        ("opaque", "override")
    );
    for (address, reason) in [
        ("10.0.0.1:80", "override"),
        ("10.0.0.1:81", "discovery-unavailable"),
    ] {
        let made = decide(
            &overrides,
            None,
            Destination::Address(address.parse().unwrap()),
        );
        assert_eq!(
            (made.handling.into_str(), made.reason.into_str()),
            ("opaque", reason)
        );
    }
}

#[test]
fn the_service_counts_only_where_no_slice_lists_the_port() {
    let service = "kind: Service\nmetadata: {name: a}\n\
        spec: {clusterIPs: [10.96.0.1, 'fd00::1'], ports: [{name: web, port: 8, appProtocol: http}]}\n";
    for (slices, expected) in [
        (String::new(), "http1 declared"),
        (
            slice("a", "{name: other, port: 80, appProtocol: tcp}", ""),
            "http1 declared",
        ),
        (
            slice(
                "a",
                "{name: web, port: 80, protocol: UDP, appProtocol: tcp}",
                "",
            ),
            "http1 declared",
        ),
        (
            slice("b/a", "{name: web, port: 80, appProtocol: tcp}", ""),
            "http1 declared",
        ),
        (
            slice("a", "{name: web, port: 80, appProtocol: tcp}", ""),
            "opaque declared",
        ),
        (slice("a", "{name: web, port: 80}", ""), "sniff sniffed"),
    ] {
        for target in ["a:8", "a.default:web", "10.96.0.1:8", "[fd00::1]:8"] {
            assert_eq!(
                verdict(&catalog(&format!("{service}{slices}")), target),
                expected,
                "{target} {slices}"
            );
        }
    }
}

#[test]
fn disagreement_is_a_conflict_and_absence_is_not() {
    for (first, second, expected) in [
        ("http", "tcp", "opaque conflict"),
        ("http", "nonsense", "opaque conflict"),
        ("ws", "grpc", "http1 conflict"),
        ("grpc", "kubernetes.io/h2c", "h2c declared"),
        ("kafka", "tcp", "opaque declared"),
        ("http", "null", "http1 declared"),
    ] {
        assert_eq!(
            together(&declaring("a", first, ""), &declaring("b", second, "")),
            expected
        );
    }
    let both = catalog(&(declaring("b", "http", "") + &declaring("a", "tcp", "")));
    let warning = decision(&Overrides::new(), &both, "10.0.0.1:80")
        .warnings()
        .concat();
    assert!(
        warning.contains("Service default/a declares \"tcp\""),
        "{warning}"
    );
    assert!(
        warning.contains("Service default/b declares \"http\""),
        "{warning}"
    );
}

#[test]
fn only_tcp_ports_with_numbers_count() {
    let ports = "{port: 80, protocol: UDP, appProtocol: http}, {port: 80, protocol: SCTP, appProtocol: ws}, \
        {appProtocol: http}, {port: 80, protocol: tcp, appProtocol: dns}";
    assert_eq!(
        verdict(&catalog(&slice("a", ports, "")), "10.0.0.1:80"),
        "opaque declared"
    );
}

#[test]
fn a_reused_address_takes_the_live_pods_declaration() {
    let old = declaring(
        "a",
        "http",
        "targetRef: {kind: Pod, name: p, uid: '1'}, conditions: {terminating: true}",
    );
    let new = "targetRef: {kind: Pod, name: p, uid: '2'}, conditions: {ready: false}";
    assert_eq!(together(&old, ""), "http1 declared");
    assert_eq!(
        together(&old, &declaring("b", "tcp", new)),
        "opaque declared"
    );
    assert_eq!(
        together(&old, &declaring("other/b", "null", new)),
        "sniff sniffed"
    );
    assert_eq!(
        together(&old, &slice("b", "{port: 81}", new)),
        "sniff sniffed"
    );
}

#[test]
fn a_known_pod_takes_declarations_only_from_its_own_namespace() {
    let kafka = declaring(
        "prod/kafka",
        "null",
        "targetRef: {kind: Pod, name: k, namespace: prod}",
    );
    for (endpoint, expected) in [
        ("", "sniff sniffed"),
        (
            "targetRef: {kind: Pod, name: k, namespace: prod}",
            "sniff sniffed",
        ),
        // A made-up pod cannot be told from a real one, so the safe handling wins.
        ("targetRef: {kind: Pod, name: fake}", "opaque conflict"),
    ] {
        assert_eq!(
            together(&kafka, &declaring("evil/x", "http", endpoint)),
            expected,
            "{endpoint}"
        );
    }
    assert_eq!(
        together(&kafka, &declaring("prod/by-hand", "http", "")),
        "http1 declared"
    );
}

#[test]
fn host_network_pods_of_several_namespaces_keep_their_own_ports() {
    let exporter = declaring(
        "monitoring/a",
        "http",
        "targetRef: {kind: Pod, name: exporter}",
    );
    let other = slice(
        "kube-system/b",
        "{port: 81}",
        "targetRef: {kind: Pod, name: other}",
    );
    assert_eq!(together(&exporter, &other), "http1 declared");
}

#[test]
fn an_unknown_target_says_what_there_is() {
    let known = catalog(&(slice("x/a", "{name: web, port: 80}", "") + &slice("y/a", "", "")));
    for (target, expected) in [
        ("b:80", "no Service or EndpointSlice is known for \"b\""),
        ("a.z:80", "known for \"a.z\""),
        ("a:80", "several namespaces (x, y)"),
        ("a.x:81", "has no TCP port 81; it has [80 web]"),
    ] {
        let Target::Service(service) = target.parse().unwrap() else {
            panic!("{target}")
        };
        let error = known.service_port(&service).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
