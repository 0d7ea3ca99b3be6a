//! `portwise explain`, on files.

use serde_json::Value;

use crate::{
    command::{assert_plain, run},
    harness::words,
};

const DUMP: &str = include_str!("../data/cluster-dump.yaml");
const RIVALS: &str = "
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.0.0.1, ports: [{name: p, port: 80, targetPort: 8080, appProtocol: grpc}]}
---
kind: EndpointSlice
metadata: {name: web-1, labels: {kubernetes.io/service-name: web}}
ports: [{name: p, port: 8080, appProtocol: http}]
endpoints: [{addresses: [10.1.0.1], targetRef: {name: web-a}}]
---
kind: EndpointSlice
metadata: {name: intruder, namespace: other}
ports: [{port: 8080, appProtocol: kafka}]
endpoints: [{addresses: [10.1.0.1]}]
";
const RAW: &str = "---
kind: EndpointSlice
metadata: {name: raw-1, labels: {kubernetes.io/service-name: raw}}
ports: [{port: 8080, appProtocol: tcp}]
endpoints: [{addresses: [10.1.0.1], targetRef: {name: web-a}}]
";

fn explain(arguments: &str, manifests: &str) -> Value {
    run(
        &format!("explain {arguments} --output json --manifests -"),
        manifests,
    )
    .json()
}

fn standings(explanation: &Value) -> Vec<String> {
    let candidates = explanation["candidates"].as_array().unwrap();
    candidates
        .iter()
        .map(|candidate| words(candidate, &["result", "object", "appProtocol"]))
        .collect()
}

#[test]
fn every_kind_of_target_finds_its_port() {
    for (target, wanted) in [
        ("kafka:9092", "opaque declared"),
        ("Kafka.samples:JOLOKIA", "http1 declared"),
        ("svc/kafka:7777 -n samples", "http1 declared"),
        ("10.244.0.9:9092", "opaque declared"),
        ("10.244.0.9:1", "sniff sniffed"),
        ("pod/kafka-595d647f4f-m4g8s:external", "opaque declared"),
        ("kafka-595d647f4f-m4g8s:7778", "http1 declared"),
        (
            "kafka-595d647f4f-m4g8s.kafka.samples:9092",
            "opaque declared",
        ),
        (
            "kafka-595d647f4f-m4g8s.kafka.samples.svc.cluster.local:7778",
            "http1 declared",
        ),
        ("kafka:9092 --protocol 9092=http", "http1 override"),
        ("kafka", "- declared"),
    ] {
        assert_eq!(
            words(&explain(target, DUMP), &["handling", "reason"]),
            wanted,
            "{target}"
        );
    }
    assert_eq!(explain("kafka", DUMP)["ports"].as_array().unwrap().len(), 7);
    assert_eq!(
        explain("kafka:9092", DUMP)["endpoints"][0]["pod"],
        "samples/kafka-595d647f4f-m4g8s"
    );
}

#[test]
fn a_workload_or_a_selector_stands_for_the_services_that_lead_to_it() {
    let manifests = [
        include_str!("../../config/examples/kafka.yaml"),
        include_str!("../../config/examples/zookeeper.yaml"),
    ]
    .join("---\n");
    let ports = |target: &str| {
        let explained = explain(target, &manifests);
        let ports = explained["ports"].as_array().unwrap().iter();
        ports
            .map(|port| words(port, &["name", "handling"]))
            .collect::<Vec<_>>()
    };
    for target in [
        "deploy/kafka",
        "Deployment.apps/kafka",
        "-l app=kafka",
        "svc/kafka",
    ] {
        let mut found = ports(target);
        found.sort();
        assert_eq!(found, ["broker opaque", "web http1"], "{target}");
    }
    assert_eq!(
        ports("zookeeper-0.zookeeper.default:2181"),
        ports("svc/zookeeper:2181")
    );
    assert_eq!(ports("deploy/kafka:9092"), ["broker opaque"]);
    assert_eq!(ports("sts/zookeeper"), ports("-l app!=kafka"));
    assert_eq!(ports("ns/default").len(), 2 + ports("sts/zookeeper").len());

    let table = run("explain -f -", &manifests).stdout;
    assert_eq!(table.lines().count(), 1 + ports("").len(), "{table}");
}

#[test]
fn it_names_the_winner_and_those_that_lost() {
    let lost = ["lost default/web grpc", "lost other/intruder kafka"];
    for target in ["web:80", "10.1.0.1:8080", "web-a"] {
        assert_eq!(
            standings(&explain(target, RIVALS)),
            ["won default/web-1 http", lost[0], lost[1]]
        );
    }
    assert_eq!(
        explain("10.0.0.1:80", RIVALS)["endpoints"][0]["address"],
        "10.1.0.1:8080"
    );

    let conflict = explain("web:80", &format!("{RIVALS}{RAW}"));
    assert_eq!(words(&conflict, &["handling", "reason"]), "opaque conflict");
    assert_eq!(
        standings(&conflict)[..2],
        ["conflict default/raw-1 tcp", "conflict default/web-1 http"]
    );

    let pod =
        "---\nkind: Pod\nmetadata: {name: web-a, annotations: {portwise.io/protocols: 8080=tcp}}";
    let overridden = explain("pod/web-a:8080", &format!("{RIVALS}{pod}"));
    assert_eq!(
        words(&overridden, &["handling", "reason"]),
        "opaque override"
    );
    assert!(standings(&overridden).contains(&"lost default/web-1 http".to_owned()));
}

#[test]
fn a_service_with_no_selector_and_no_slice_speaks_for_itself() {
    let service = "kind: Service\nmetadata: {name: db}\nspec: {ports: [{port: 1, protocol: tcp, appProtocol: mysql}]}";
    assert_eq!(
        standings(&explain("db.prod:1 -n prod", service)),
        ["won prod/db mysql"]
    );
    let table = run("explain db --manifests -", service).stdout;
    assert!(
        table.contains("Handling: opaque") && table.contains("No endpoints are known."),
        "{table}"
    );
}

#[test]
fn a_conflict_that_only_the_selectors_show_is_a_warning() {
    let warnings = explain(
        "shop:80",
        include_str!("../data/findings.yaml")
            .replace("protocol: HTTP}", "}")
            .as_str(),
    )["warnings"]
        .to_string();
    assert!(
        warnings.contains("port 7000 of the same pods, so it is opaque there"),
        "{warnings}"
    );
}

#[test]
fn what_cannot_be_explained_is_an_error_with_its_cause() {
    for (arguments, status, cause) in [
        ("kafka:1 -f -", 1, "has no TCP port 1; it has [7203 jmx, "),
        (
            "kafka -n other -f -",
            1,
            "is known for \"kafka\" in namespace other",
        ),
        ("pod/nobody -f -", 1, "no pod \"nobody\""),
        ("10.9.9.9 -f -", 1, "give a number"),
        (
            "deploy/kafka -f -",
            1,
            "no pod of deployment/kafka is known",
        ),
        ("cronjob/kafka -f -", 2, "select its pods with -l"),
        ("nobody.kafka.samples -f -", 1, "has no endpoint \"nobody\""),
        (
            "ns/empty -f -",
            1,
            "no Service with a TCP port is known in namespace empty",
        ),
        (
            "kafka -f - --context a",
            2,
            "manifests or a cluster, not both",
        ),
    ] {
        let done = run(&format!("explain {arguments}"), DUMP);
        assert!(
            done.status == status && done.stderr.contains(cause),
            "{arguments}: {}",
            done.stderr
        );
    }
}

#[test]
fn text_from_a_manifest_stays_text() {
    let hostile = RIVALS
        .replace("appProtocol: http", r#"appProtocol: "a\e[2J\x9b\u202e\nb""#)
        .replace("web-a", r#""\e]0;x\a""#);
    for command in ["explain web -f -", "check -"] {
        for format in ["table", "json"] {
            let done = run(&format!("{command} -o {format}"), &hostile);
            assert!(done.stdout.contains("[2J"), "{}", done.stderr);
            assert_plain(&(done.stdout + &done.stderr));
        }
    }
}
