//! The decision on access, against a naive reading of the same manifests.

use std::net::IpAddr;

use ipnet::IpNet;
use portwise::{
    access::{
        AccessTable, AccessVerdict, Call, Denial, MAX_GRANTS, PlaintextPolicy, authorize, mode,
    },
    catalog::{Catalog, Name, manifest},
    model::MeshMode::{self, Off, Permissive, Strict},
};
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, json};

use strum::VariantArray;

use crate::support::seeded;

const ADDRESSES: [&str; 5] = [
    "10.8.0.1",
    "10.8.1.1",
    "10.9.0.1",
    "fd00::1",
    "::ffff:10.8.0.1",
];
const CIDRS: [&str; 5] = [
    "10.8.0.0/16",
    "10.8.1.1/32",
    "0.0.0.0/0",
    "fd00::/8",
    "10.8.0.9/24",
];

fn source() -> impl Strategy<Value = Value> {
    prop_oneof![
        "[ab]".prop_map(|name| json!({"serviceAccount": name})),
        "[mn]".prop_map(|name| json!({"namespace": name})),
        ("[mn]", "[ab]")
            .prop_map(|(home, name)| json!({"namespace": home, "serviceAccount": name})),
        select(&CIDRS[..]).prop_map(|cidr| json!({"cidr": cidr})),
    ]
}

prop_compose! {
    fn rule()(
        from in vec(source(), 1..3),
        ports in option::of(vec(select(vec![json!(80), json!(81), json!("web"), json!("absent")]), 1..3)),
        is_flawed in prop::bool::weighted(0.05),
    ) -> Value {
        let mut rule = json!({"from": from});
        if let Some(ports) = ports {
            rule["ports"] = ports.into();
        }
        if is_flawed {
            rule["methods"] = json!(["GET"]);
        }
        rule
    }
}

prop_compose! {
    fn expression()(key in "[kl]", operator in "In|NotIn|Exists|DoesNotExist|In|NotIn|Like", values in vec("[xy]", 1..3)) -> Value {
        let values = if operator.contains("Exist") { Vec::new() } else { values };
        json!({"key": key, "operator": operator, "values": values})
    }
}

prop_compose! {
    fn policy()(
        namespace in "m|m|m|n", name in "[p-z]{3}", mode in "Enforce|Audit", label in option::of("[xy]"),
        expressions in vec(expression(), 0..2), rules in vec(rule(), 0..3),
    ) -> Value {
        let labels = match label {
            Some(value) => json!({"k": value}),
            None => json!({}),
        };
        let selector = json!({"matchLabels": labels, "matchExpressions": expressions});
        let spec = json!({"podSelector": selector, "mode": mode, "rules": rules});
        json!({"kind": "AccessPolicy", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
    }
}

/// The table of the pod `m/db`, whose port 81 is named `web`.
fn table(labels: &Value, policies: &[Value]) -> AccessTable {
    let pod = json!({
        "kind": "Pod",
        "metadata": {"name": "db", "namespace": "m", "labels": labels},
        "spec": {"containers": [{"ports": [{"name": "web", "containerPort": 81}]}]},
        "status": {"podIP": "10.0.0.1"},
    });
    let all: Value = policies.iter().cloned().chain([pod]).collect();
    let catalog: Catalog = manifest::object(&all.into(), "")
        .unwrap()
        .objects
        .into_iter()
        .collect();
    let selected = catalog.policies_of(
        &Name {
            namespace: "m".into(),
            name: "db".into(),
        },
        None,
    );
    // As it would reach a sidecar.
    AccessTable::new(serde_json::from_value(json!(selected.unwrap())).unwrap())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn has_bad_selector(policy: &Value) -> bool {
    items(&policy["spec"]["podSelector"]["matchExpressions"]).any(|each| each["operator"] == "Like")
}

fn naively_selects(policy: &Value, labels: &Value) -> bool {
    let selector = &policy["spec"]["podSelector"];
    let holds = |expression: &Value| {
        let value = &labels[expression["key"].as_str().unwrap()];
        let is_listed = items(&expression["values"]).any(|listed| listed == value);
        match expression["operator"].as_str().unwrap() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => !value.is_null(),
            _ => value.is_null(),
        }
    };
    let wanted = &selector["matchLabels"]["k"];
    let matches = (wanted.is_null() || *wanted == labels["k"])
        && items(&selector["matchExpressions"]).all(holds);
    policy["metadata"]["namespace"] == "m" && (has_bad_selector(policy) || matches)
}

fn naively_admits(rule: &Value, call: &Call) -> bool {
    let is_caller = |source: &Value| {
        if let Some(cidr) = source["cidr"].as_str() {
            return cidr
                .parse::<IpNet>()
                .unwrap()
                .contains(&call.address.unwrap().to_canonical());
        }
        let prefix = format!(
            "spiffe://td/ns/{}/sa/",
            source["namespace"].as_str().unwrap_or("m")
        );
        let identity = call.identity.as_deref().unwrap_or_default();
        let Some(account) = identity.strip_prefix(&prefix) else {
            return false;
        };
        let wanted = &source["serviceAccount"];
        !account.contains('/') && (wanted.is_null() || wanted == account)
    };
    let is_port = |port: &Value| *port == call.port || (port == "web" && call.port == 81);
    items(&rule["from"]).any(is_caller)
        && (rule["ports"].is_null() || items(&rule["ports"]).any(is_port))
}

fn naive_verdict(mode: MeshMode, labels: &Value, policies: &[Value], call: &Call) -> String {
    if mode == Strict && call.identity.is_none() && call.port != 82 {
        return "Denied(Plaintext)".to_owned();
    }
    for (mode, otherwise) in [("Enforce", "Denied(NoRule)"), ("Audit", "Audited")] {
        let selecting = policies
            .iter()
            .filter(|policy| policy["spec"]["mode"] == mode && naively_selects(policy, labels));
        let mut admitting = Vec::new();
        for policy in selecting.clone() {
            let rules = || items(&policy["spec"]["rules"]);
            if !has_bad_selector(policy) && rules().all(|rule| rule["methods"].is_null()) {
                let name = policy["metadata"]["name"].as_str().unwrap();
                if let Some(index) = rules().position(|rule| naively_admits(rule, call)) {
                    admitting.push((name, format!("rules[{index}] of AccessPolicy m/{name}")));
                }
            }
        }
        if selecting.count() > 0 {
            return match admitting.into_iter().min() {
                Some((_, rule)) => rule,
                None => otherwise.to_owned(),
            };
        }
    }
    "Unrestricted".to_owned()
}

fn calls() -> impl Iterator<Item = Call> {
    let paths = [
        "ns/m/sa/a",
        "ns/m/sa/b",
        "ns/n/sa/a",
        "ns/mm/sa/a",
        "ns/m/sa/a/b",
        "other",
    ];
    let identities = paths
        .map(|path| Some(format!("spiffe://td/{path}").into()))
        .into_iter()
        .chain([None]);
    identities.flat_map(|identity| {
        let addresses = ADDRESSES.map(|text| Some(text.parse::<IpAddr>().unwrap()));
        let ends = addresses
            .into_iter()
            .flat_map(|address| (80..83).map(move |port| (address, port)));
        ends.map(move |(address, port)| Call {
            identity: identity.clone(),
            address,
            port,
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, ..seeded() })]

    #[test]
    fn the_table_decides_as_a_naive_reading_does(
        policies in vec(policy(), 0..5), labels in prop::collection::btree_map("[kl]", "[xy]", 0..3),
        mode in select(MeshMode::VARIANTS),
    ) {
        let labels = json!(labels);
        let table = table(&labels, &policies);
        let plaintext = PlaintextPolicy { mode, excepted_ports: vec![82..=82] };
        for call in calls() {
            let verdict = match authorize(&plaintext, Some(&table), &call) {
                AccessVerdict::Allowed(rule) => rule.to_string(),
                other => format!("{other:?}"),
            };
            prop_assert_eq!(verdict, naive_verdict(mode, &labels, &policies, &call), "{}", call);
            prop_assert!(!authorize(&plaintext, None, &call).admits());
        }
    }
}

#[test]
fn past_the_limit_further_policies_admit_nobody_and_the_earlier_ones_hold() {
    let policy = |number: usize| {
        let from: Value = (0..100)
            .map(|each| json!({"serviceAccount": format!("a{number}-{each}")}))
            .collect();
        let spec =
            json!({"podSelector": {}, "rules": [{"from": from, "ports": Vec::from_iter(1..=10)}]});
        json!({"kind": "AccessPolicy", "metadata": {"name": format!("p{number:02}"), "namespace": "m"}, "spec": spec})
    };
    let table = table(&json!({}), &Vec::from_iter((0..30).map(policy)));
    let plaintext = PlaintextPolicy {
        mode: Strict,
        excepted_ports: Vec::new(),
    };
    let verdict = |number| {
        let identity = Some(format!("spiffe://td/ns/m/sa/a{number}-7").into());
        authorize(
            &plaintext,
            Some(&table),
            &Call {
                identity,
                address: None,
                port: 10,
            },
        )
    };
    let fitting = MAX_GRANTS / 1001;
    assert!(verdict(fitting - 1).admits());
    assert_eq!(verdict(fitting), AccessVerdict::Denied(Denial::NoRule));
    let (_, flaw) = table.policies().first_flaw().unwrap();
    assert!(flaw.contains("20000"));
}

#[test]
fn only_permissive_and_strict_replace_each_other_while_a_pod_runs() {
    for (current, default, of_namespace, in_force, after_restart) in [
        (Permissive, Permissive, Some(Strict), Strict, None),
        (Strict, Permissive, None, Permissive, None),
        (Permissive, Strict, None, Strict, None),
        (Strict, Permissive, Some(Off), Strict, Some(Off)),
        (Off, Permissive, None, Off, Some(Permissive)),
        (Off, Permissive, Some(Off), Off, None),
    ] {
        assert_eq!(
            mode::follow(current, default, of_namespace),
            mode::ModeChange {
                in_force,
                after_restart
            }
        );
    }
}
