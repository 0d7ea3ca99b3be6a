//! What injection makes of pods, and of files.

use std::convert::Infallible;

use portwise::{
    inject::{
        self, InjectorConfig, Outcome,
        annotations::{Key, default_annotation},
        documents,
    },
    model::{Limits, Problem},
    yaml,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use strum::VariantArray;

use crate::support::seeded;

const WORKLOADS: &str = include_str!("../data/workloads.yaml");

fn settings(defaults: &[&str]) -> InjectorConfig {
    InjectorConfig {
        has_mesh: true,
        image: "image".into(),
        image_pull_policy: None,
        controller: "controller:8443".parse().unwrap(),
        defaults: defaults
            .iter()
            .map(|text| default_annotation(text).unwrap())
            .collect(),
    }
}

fn pod(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}, "spec": {"containers": [{"name": "app"}]}})
}

fn injected(mut pod: Value, defaults: &[&str]) -> Result<Value, String> {
    match inject::add(&mut pod, &settings(defaults), Some("CA")) {
        Ok(_) => Ok(pod),
        Err(error) => Err(error.to_string()),
    }
}

fn inject_text(text: &str) -> Result<String, Problem> {
    let add = |_: &str, pod: &mut _| inject::add(pod, &settings(&[]), None).map(drop);
    documents::edit_pods(text.as_bytes(), &Limits::default(), add)
}

fn remove_text(text: &str) -> String {
    let remove = |_: &str, pod: &mut _| inject::remove(pod).map(drop);
    documents::edit_pods(text.as_bytes(), &Limits::default(), remove).unwrap()
}

fn pods(text: &str) -> Vec<Value> {
    let mut pods = Vec::new();
    let collect = |_: &str, pod: &mut Value| {
        pods.push(pod.clone());
        Ok::<_, Infallible>(())
    };
    assert_eq!(
        documents::edit_pods(text.as_bytes(), &Limits::default(), collect).unwrap(),
        text.trim_start_matches('\u{feff}')
    );
    pods
}

#[test]
fn every_kind_gets_the_redirect_and_then_the_proxy_before_all_else() {
    let all = pods(&inject_text(WORKLOADS).unwrap());
    assert_eq!(all.len(), 6);
    for pod in &all {
        let [redirect, proxy] = [0, 1].map(|at| &pod["spec"]["initContainers"][at]);
        assert_eq!(
            redirect["securityContext"]["capabilities"],
            json!({"drop": ["ALL"], "add": ["NET_ADMIN"]})
        );
        let context = &proxy["securityContext"];
        assert_eq!(context["capabilities"], json!({"drop": ["ALL"]}));
        assert_eq!(
            [&context["runAsNonRoot"], &context["readOnlyRootFilesystem"]],
            [true, true]
        );
        assert_eq!(proxy["restartPolicy"], "Always");
        assert_eq!(proxy["command"], json!(["portwise-proxy"]));
        assert_eq!(proxy["args"][0], "run");
        assert_eq!(pod["metadata"]["labels"]["portwise.io/inject"], "enabled");
    }
    assert_eq!(all[0]["spec"]["initContainers"][2]["name"], "first");
}

#[test]
fn injecting_twice_changes_nothing_and_removing_restores_everything() {
    let once = inject_text(WORKLOADS).unwrap();
    assert_eq!(inject_text(&once).unwrap(), once);
    assert_eq!(pods(&remove_text(&once)), pods(WORKLOADS));
    assert_eq!(remove_text(WORKLOADS), WORKLOADS);
    let untouched = WORKLOADS.split_once("apiVersion: v1\nkind: Pod").unwrap().0;
    assert!(once.starts_with(untouched) && once.contains("--- # a comment on the marker\n"));
    let spec = &pods(&once)[0]["spec"];
    assert_eq!(spec["volumes"][0]["configMap"]["defaultMode"], 0o644);
    assert_eq!(spec["automountServiceAccountToken"], false);
}

#[test]
fn a_file_as_people_save_it_gives_the_same_pods() {
    let clean = pods(&inject_text(WORKLOADS).unwrap());
    for text in [
        WORKLOADS.replace('\n', "\r\n"),
        WORKLOADS.replace('\n', "\r"),
        format!("\u{feff}{WORKLOADS}"),
        WORKLOADS.trim_end().to_owned(),
        WORKLOADS.replace("kind: Deployment", "kind: deployment") + "...\n---\n# the end",
    ] {
        assert_eq!(pods(&inject_text(&text).unwrap()), clean);
    }
    let json = json!({"kind": "Pod", "spec": {"containers": [{"name": "a", "future": [1.5]}]}});
    let output: Value = serde_json::from_str(&inject_text(&json.to_string()).unwrap()).unwrap();
    assert_eq!(output["spec"]["containers"], json["spec"]["containers"]);
    assert_eq!(
        pods(&inject_text(&format!("--- {json}")).unwrap()),
        [output]
    );
}

#[test]
fn a_file_that_cannot_be_done_is_named_with_its_line() {
    let pod = "kind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a}]}\n";
    for (text, line, message) in [
        (format!("{pod}{pod}"), 4, "insert a line of ---"),
        (
            format!("{pod}---\n# b\nkind: Job\nmetadata: {{name: b}}\n"),
            6,
            "Job b has no spec.template",
        ),
        (
            "kind: Pod\nspec: 1\n".to_owned(),
            1,
            "has no spec.containers",
        ),
        (
            pod.replace("{name: a}\n", "[]\n"),
            1,
            "metadata must be a mapping",
        ),
        (
            "kind: Job\nmetadata: {annotations: {portwise.io/log-level: warn}}".to_owned(),
            1,
            "belongs on the pod template",
        ),
    ] {
        let problem = inject_text(&text).unwrap_err();
        assert!(
            problem.line == line && problem.message.contains(message),
            "{problem:?}"
        );
    }
}

#[test]
fn probes_are_handed_to_the_sidecar_unless_they_go_around_it() {
    let mut pod = pods(WORKLOADS).remove(0);
    pod["metadata"]["annotations"]["portwise.io/skip-inbound-ports"] = "50000-50100".into();
    pod["spec"]["containers"][1]["livenessProbe"]["httpGet"]["host"] = "elsewhere".into();
    pod["spec"]["containers"][1]["readinessProbe"]["tcpSocket"]["port"] = "unknown".into();
    let mut after = injected(pod.clone(), &[]).unwrap();
    assert_eq!(after["spec"]["containers"][1], pod["spec"]["containers"][1]);
    let args = after["spec"]["initContainers"][1]["args"]
        .as_array()
        .unwrap()
        .iter();
    let probes: Vec<_> = args
        .filter_map(|arg| arg.as_str()?.strip_prefix("--probe="))
        .collect();
    assert_eq!(
        probes,
        [
            r#"{"name":"app/livenessProbe","port":8080,"timeoutSeconds":3,"type":"http","https":false,"path":"/live","headers":[{"name":"X-Key","value":"$$(HOME)"}]}"#,
            r#"{"name":"app/readinessProbe","port":8080,"timeoutSeconds":1,"type":"tcp"}"#,
        ]
    );

    // What was edited after injection stays as edited.
    for edited in [&mut pod, &mut after] {
        edited["spec"]["containers"][0]["name"] = "renamed".into();
        edited["spec"]["containers"][0]["readinessProbe"] = json!({"exec": {"command": ["true"]}});
    }
    assert_eq!(inject::remove(&mut after), Ok(true));
    assert_eq!(after, pod);
}

#[test]
fn a_receipt_of_version_1_restores_its_pod() {
    let receipt =
        r#"{"version":1,"labelled":true,"probes":{"a/livenessProbe":{"tcpSocket":{"port":"p"}}}}"#;
    let mut pod = json!({
        "metadata": {"labels": {"portwise.io/inject": "enabled"}, "annotations": {"portwise.io/injected": receipt}},
        "spec": {"initContainers": [{"name": "portwise-proxy"}], "containers": [
            {"name": "a", "livenessProbe": {"httpGet": {"path": "/probes/a/livenessProbe", "port": 4190}}},
        ]},
    });
    let mut later = pod.clone();
    inject::remove(&mut pod).unwrap();
    assert_eq!(
        pod,
        json!({"spec": {"containers": [{"name": "a", "livenessProbe": {"tcpSocket": {"port": "p"}}}]}})
    );
    later["metadata"]["annotations"]["portwise.io/injected"] = r#"{"version":2}"#.into();
    assert!(
        inject::remove(&mut later)
            .unwrap_err()
            .to_string()
            .contains("has version 2")
    );
}

#[test]
fn annotations_become_flags_and_win_over_defaults() {
    let annotations = json!({
        "portwise.io/Protocols": "9092=Kafka,\n8080=grpc,",
        "portwise.io/skip-outbound-ports": 25,
        "portwise.io/skip-outbound-cidrs": "10.1.2.3/8, ::1",
        "portwise.io/log-level": "DEBUG",
        "portwise.io/access-log": "",
        "portwise.io/cpu-limit": "5m",
        "portwise.io/memory-request": "1Gi",
    });
    let defaults = [
        "log-level=warn",
        "access-log=true",
        "on-mismatch=passthrough",
        "memory-limit=128Mi",
    ];
    let pod = injected(pod(annotations), &defaults).unwrap();
    let [redirect, proxy] = [0, 1].map(|at| &pod["spec"]["initContainers"][at]);
    assert_eq!(
        redirect["args"],
        json!([
            "redirect",
            "--mesh-port=4144",
            "--skip-outbound-ports=25",
            "--skip-outbound-cidrs=10.0.0.0/8,::1/128"
        ])
    );
    assert_eq!(
        proxy["args"].as_array().unwrap()[8..],
        [
            "--protocol=8080=h2c",
            "--protocol=9092=opaque",
            "--on-mismatch=passthrough",
            "--mtls=permissive",
            "--log-level=debug"
        ]
    );
    let both = json!({"cpu": "5m", "memory": "1Gi"});
    assert_eq!(
        proxy["resources"],
        json!({"requests": both, "limits": both})
    );
}

#[test]
fn a_bad_annotation_is_refused_with_its_cause() {
    let many = (1..=1001)
        .map(|port| port.to_string())
        .collect::<Vec<_>>()
        .join(",");
    for (name, value, cause) in [
        ("protocols", "9092", "expected PORT=VALUE"),
        (
            "protocols",
            "80=http,80=tcp",
            "port 80 two different values",
        ),
        (
            "protocol",
            "80=http",
            "is unknown: \"protocol\" is not one of protocols, ",
        ),
        (
            "skip-inbound-ports",
            "22; flush ruleset",
            "is not a port number",
        ),
        ("skip-inbound-ports", "90-80", "ends before it begins"),
        ("skip-inbound-ports", &many, "more than 1000"),
        ("skip-outbound-cidrs", "10.0.0.0/33", "is not a CIDR"),
        ("on-mismatch", "allow", "is not one of refuse, passthrough"),
        ("memory-limit", "64MB", "is not a quantity"),
        ("memory-limit", "64m", "is under a megabyte"),
        ("inject", "maybe", "is not enabled or disabled"),
    ] {
        let name = format!("portwise.io/{name}");
        let error = injected(pod(json!({&name: value})), &[]).unwrap_err();
        assert!(error.contains(&name) && error.contains(cause), "{error}");
    }
    let crossed = json!({"portwise.io/cpu-request": "1", "portwise.io/cpu-limit": "900m"});
    assert!(
        injected(pod(crossed), &[])
            .unwrap_err()
            .ends_with("1 is above the limit, 900m")
    );
}

#[test]
fn a_pod_that_cannot_have_a_sidecar_is_skipped_or_refused() {
    let with = |key: &str, value| {
        let mut pod = pod(Value::Null);
        pod["spec"][key] = value;
        let before = pod.clone();
        let outcome = inject::add(&mut pod, &settings(&[]), None);
        assert!(pod == before || matches!(outcome, Ok(Outcome::Injected { .. })));
        format!("{:?}", outcome.map_err(|error| error.to_string()))
    };
    assert!(with("hostNetwork", json!(true)).starts_with("Ok(Skipped"));
    assert!(with("os", json!({"name": "windows"})).starts_with("Ok(Skipped"));
    assert!(with("securityContext", json!({"runAsUser": 4140})).contains("the proxy's uid"));
    assert!(with("runtimeClassName", json!("gvisor")).contains("not likely to start"));
    assert!(with("initContainers", json!([{"name": "linkerd-init"}])).contains("is Linkerd's"));
    assert!(
        with(
            "containers",
            json!([{"name": "a"}, {"name": "istio-proxy"}])
        )
        .starts_with("Err")
    );
    assert!(with("containers", json!([{"name": "istio-proxy"}])).starts_with("Ok(Injected"));
    for (script, warns) in [
        ("until nc -z db 5432; do sleep 1; done", true),
        ("while ! /bin/nc -w 1 -vz db 5432; do :; done", true),
        ("echo ruok | nc zk 2181 && tar -xz", false),
        ("rsync -az a b", false),
    ] {
        let waiting = json!([{"name": "wait", "command": ["sh", "-c"], "args": [script]}]);
        assert_eq!(
            with("initContainers", waiting).contains("nc -z"),
            warns,
            "{script}"
        );
    }
    assert!(with("dnsPolicy", json!("None")).contains("cannot find the controller"));
    let clash = json!([{"name": "a", "ports": [{"containerPort": 4191}]}]);
    assert!(with("containers", clash).contains("uses port 4191, which the sidecar needs"));
}

#[test]
fn a_pod_that_is_skipped_loses_the_sidecar_that_it_had() {
    let mut after = injected(pod(json!({"a": "b"})), &[]).unwrap();
    after["spec"]["hostNetwork"] = true.into();
    assert_eq!(
        injected(after, &[]).unwrap()["spec"],
        json!({"containers": [{"name": "app"}], "hostNetwork": true})
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_survives_being_written_out(text in r"[ \n\r\t#:'\x22|>&*!%@`\-a-z0-9._~\\\u{85}\u{feff}\x00-\x1f]{0,12}|\PC{0,8}") {
        let document = json!({"key": text, "list": [text, {&text: [text]}]});
        let written = yaml::write(&document).unwrap();
        prop_assert_eq!(yaml::as_kubectl_reads(&written, &Limits::default()), Ok(document));
    }
}

#[test]
fn mutual_tls_is_on_unless_someone_says_otherwise_in_so_many_words() {
    let mode = |pod: Value, defaults: &[&str]| {
        let args = injected(pod, defaults)?["spec"]["initContainers"][1]["args"].take();
        let mut each = args.as_array().unwrap().iter();
        Ok::<_, String>(
            each.find_map(|arg| arg.as_str()?.strip_prefix("--mtls="))
                .unwrap_or("off")
                .to_owned(),
        )
    };
    let says = |value| pod(json!({"portwise.io/mtls": value}));
    let mut labelled = pod(json!({}));
    labelled["metadata"]["labels"] = json!({"portwise.io/mtls": "strict"});
    let listening = |mut pod: Value| {
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 4144}]);
        pod
    };
    for (pod, defaults, expected) in [
        (pod(json!({})), &[][..], "permissive"),
        (pod(json!({})), &["mtls=false"], "off"),
        (says(" Strict"), &[], "strict"),
        (says("off"), &["mtls=strict"], "off"),
        (says(""), &["mtls=strict"], "strict"),
        (labelled, &[], "strict"),
        (listening(pod(json!({}))), &[], "off"),
    ] {
        assert_eq!(mode(pod, defaults).unwrap(), expected);
    }
    assert!(
        mode(listening(says("strict")), &[])
            .unwrap_err()
            .contains("uses port 4144")
    );
}

#[test]
fn ports_name_secrets_that_only_the_sidecar_gets() {
    let with = |ports| {
        injected(
            pod(json!({"portwise.io/ports": ports, "portwise.io/skip-inbound-ports": "25"})),
            &[],
        )
    };
    let spec = with("8443, To=8000, tls-secret=Web\r\n9000,accept-proxy;").unwrap()["spec"].take();
    let (args, folder) = (
        spec["initContainers"][1]["args"].as_array().unwrap(),
        "/var/run/portwise/secrets/web",
    );
    for flag in [
        format!("8443,to=8000,tls-cert={folder}/tls.crt,tls-key={folder}/tls.key"),
        "9000,accept-proxy=true".into(),
    ] {
        assert!(
            args.contains(&format!("--inbound-port={flag}").into()),
            "{args:?}"
        );
    }
    let volume = spec["volumes"].as_array().unwrap().last().unwrap();
    assert_eq!(
        volume["projected"]["sources"][2]["secret"]["items"][1]["path"],
        "secrets/web/tls.key"
    );
    for (ports, cause) in [
        ("443,tls-cert=/etc/a", "give tls-secret"),
        ("443,tls-secret=../a", "not a Kubernetes name"),
        ("443,tls-secrets=a", "one of tls-secret,"),
        (
            "443,backend-name=a",
            "backend-ca-secret and backend-name go together",
        ),
        ("443,to=1;443,to=2", "given twice"),
        ("443,tls-secret=a,tls-secret=b", "tls-secret is given twice"),
        ("443,to=4191", "own ports"),
        ("25,accept-proxy", "is skipped"),
    ] {
        let error = with(ports).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_guaranteed_pod_stays_so_unless_its_own_annotations_forbid_that() {
    let resources = |annotations| {
        let mut pod = pod(annotations);
        pod["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": 1, "memory": "1Gi"}});
        let outcome = inject::add(&mut pod, &settings(&[]), None).unwrap();
        let warns = format!("{outcome:?}").contains("Burstable");
        (pod["spec"]["initContainers"][1]["resources"].take(), warns)
    };
    for (annotations, cpu, memory) in [
        (json!({}), "250m", "128Mi"),
        (
            json!({"portwise.io/cpu-request": "2", "portwise.io/memory-limit": "64Mi"}),
            "2",
            "64Mi",
        ),
    ] {
        let both = json!({"cpu": cpu, "memory": memory});
        assert_eq!(
            resources(annotations),
            (json!({"requests": both, "limits": both}), false)
        );
    }
    let (small, warns) = resources(json!({"portwise.io/memory-request": "8Mi"}));
    assert!(warns && small["limits"]["memory"].is_null());
}

#[test]
fn a_probe_with_a_field_from_a_later_kubernetes_is_left_alone() {
    for handler in [
        json!({"httpGet": {"port": 80, "protocol": "HTTP2"}}),
        json!({"httpGet": {"port": 80, "scheme": "H2C"}}),
        json!({"grpc": {"port": 80, "mode": "TLS"}}),
    ] {
        let mut pod = pod(json!({}));
        pod["spec"]["containers"][0]["livenessProbe"] = handler.clone();
        let outcome = inject::add(&mut pod, &settings(&[]), None);
        assert!(format!("{outcome:?}").contains("which this release does not know"));
        assert_eq!(pod["spec"]["containers"][0]["livenessProbe"], handler);
    }
}

#[test]
fn only_the_webhook_gives_a_strict_hook_to_the_sidecar_and_under_a_new_secret() {
    let mut original = pod(json!({"portwise.io/mtls": "strict"}));
    original["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"httpGet": {"port": 80}}});
    let outcome = inject::add(&mut original.clone(), &settings(&[]), Some("CA"));
    assert!(format!("{outcome:?}").contains("app/preStop is an httpGet hook"));

    let mut pod = original.clone();
    let paths = [(); 2].map(|()| {
        assert_eq!(
            inject::admit(&mut pod, &settings(&[]), "CA"),
            Ok(Outcome::Injected { warnings: vec![] })
        );
        let path = pod["spec"]["containers"][0]["lifecycle"]["preStop"]["httpGet"]["path"].clone();
        let name = path.as_str().unwrap().strip_prefix("/probes/").unwrap();
        assert!(
            pod["spec"]["initContainers"][1]["args"]
                .to_string()
                .contains(name)
        );
        path
    });
    assert_ne!(paths[0], paths[1]);
    inject::remove(&mut pod).unwrap();
    assert_eq!(pod, original);
}

#[test]
fn the_version_label_is_the_tag_of_the_image() {
    let own = env!("CARGO_PKG_VERSION");
    for (image, version) in [
        ("a:5000/b:v1.2", "v1.2"),
        ("b:7@sha256:0", "7"),
        ("a:5000/b", own),
        ("b:_x", own),
    ] {
        let mut pod = pod(json!({}));
        inject::add(
            &mut pod,
            &InjectorConfig {
                image: image.into(),
                ..settings(&[])
            },
            None,
        )
        .unwrap();
        assert_eq!(pod["metadata"]["labels"]["portwise.io/version"], version);
    }
}

#[test]
fn a_printed_pod_gets_the_privileges_of_the_webhook_s_way_to_redirect() {
    for (printed, admitted, user) in [("init", "cni", 4140), ("cni", "init", 0)] {
        let mut pod = injected(pod(json!({})), &[&format!("redirect={printed}")]).unwrap();
        inject::admit(
            &mut pod,
            &settings(&[&format!("redirect={admitted}")]),
            "CA",
        )
        .unwrap();
        let redirect = &pod["spec"]["initContainers"][0];
        let is_waiting = redirect["args"]
            .as_array()
            .unwrap()
            .contains(&"--wait".into());
        assert_eq!(is_waiting, admitted == "cni");
        assert_eq!(redirect["securityContext"]["runAsUser"], user);
        assert_eq!(
            redirect["securityContext"]["capabilities"]["add"].is_null(),
            is_waiting
        );
    }
}

#[test]
fn the_chart_knows_every_setting() {
    let template = include_str!("../../config/helm/portwise/templates/_settings.tpl");
    let list = template
        .lines()
        .find(|line| line.contains("$known := list"))
        .unwrap();
    let keys = Key::VARIANTS.iter().map(|key| key.into_str());
    assert!(list.split('"').skip(1).step_by(2).eq(keys));
}

#[test]
fn a_pod_of_istios_ambient_mode_is_refused() {
    let with_mode = |mode: &str| {
        let mut pod = pod(Value::Null);
        pod["metadata"]["labels"] = json!({"istio.io/dataplane-mode": mode});
        injected(pod, &[])
    };
    assert!(
        with_mode("ambient")
            .unwrap_err()
            .contains("istio.io/dataplane-mode=none")
    );
    assert!(with_mode("none").is_ok());
}

#[test]
fn a_pod_that_maps_its_own_ports_is_pointed_to_the_annotation() {
    for (script, warns) in [
        (
            "iptables -t nat -A PREROUTING -p tcp --dport 80 -j REDIRECT --to-port 8080",
            true,
        ),
        (
            "nft add rule ip nat prerouting tcp dport 80 dnat to :8080",
            true,
        ),
        (
            "iptables -t nat -A OUTPUT -d 169.254.169.254 -j DNAT --to 127.0.0.1",
            false,
        ),
    ] {
        let mut pod = pod(Value::Null);
        pod["spec"]["initContainers"] = json!([{"name": "map", "command": ["sh", "-c", script]}]);
        let outcome = inject::add(&mut pod, &settings(&[]), None).unwrap();
        assert_eq!(
            format!("{outcome:?}").contains("to=8080"),
            warns,
            "{script}"
        );
    }
}

/// A CNI agent of version 0.1.0 reads `meshPort` too, and knows only `open` and `closed`.
#[test]
fn the_mesh_port_needs_a_knock_unless_it_is_said_to_be_open() {
    for (annotation, stored, needs_knock) in [
        ("", "open", true),
        ("knock", "open", true),
        ("open", "open", false),
        ("closed", "closed", false),
    ] {
        let pod = injected(pod(json!({"portwise.io/mesh-port": annotation})), &[]).unwrap();
        let variable = pod["spec"]["initContainers"][0]["env"][0]["value"]
            .as_str()
            .unwrap();
        let written: Value = serde_json::from_str(variable).unwrap();
        assert_eq!(written["version"], 1);
        assert_eq!(written["meshPort"], stored);
        assert_eq!(written["needsKnock"] == true, needs_knock);
    }
}

#[test]
fn a_pod_that_may_become_strict_has_what_it_then_needs_and_no_copied_record() {
    let copied = json!({"state.portwise.io/guards": r#"{"version":1}"#});
    let pod = injected(pod(copied), &["mtls=permissive"]).unwrap();
    assert_eq!(
        pod["spec"]["initContainers"][1]["readinessProbe"]["httpGet"]["path"],
        "/ready"
    );
    let volumes = pod["spec"]["volumes"].to_string();
    assert!(volumes.contains("metadata.annotations['state.portwise.io/guards']"));
    assert!(
        pod["metadata"]["annotations"]
            .get("state.portwise.io/guards")
            .is_none()
    );
}
