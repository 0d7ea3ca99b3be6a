//! Manifests as tools write them and as people type them.

use portwise::{
    catalog::{Object, manifest},
    model::{Limits, Problem},
};

const CLEAN: &str = include_str!("../../config/example-manifests.yaml");
const SERVICE: &str =
    "apiVersion: v1\nkind: Service\nmetadata:\n  name: a\nspec:\n  ports:\n  - port: 80\n";

fn objects(bytes: impl AsRef<[u8]>) -> Vec<Object> {
    manifest::parse(bytes.as_ref(), &Limits::default())
        .unwrap()
        .objects
}

fn error(text: &str) -> String {
    let Problem { line, message } =
        manifest::parse(text.as_bytes(), &Limits::default()).unwrap_err();
    format!("{line}: {message}")
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let helm = "---\n# Source: chart/templates/empty.yaml\n---\n\n---\nkind: ConfigMap\n\
        metadata: {name: x, labels: {a: 1, a: 2}}\ndata: {9000: 'a/b:80', nan: .nan, big: 1e999, long: 12345678901234567890123456, null: x, key: !!binary /w==}\nports: 3\n---\n\
        apiVersion: serving.knative.dev/v1\nkind: Service\nspec: {ports: nonsense}\n---\n";
    let utf16 = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let clean = objects(CLEAN);
    assert_eq!(clean.len(), 2);
    for (name, bytes) in [
        ("CRLF", CLEAN.replace('\n', "\r\n").into_bytes()),
        ("byte-order mark", format!("\u{feff}{CLEAN}").into_bytes()),
        ("UTF-16", utf16),
        ("helm template", format!("{helm}{CLEAN}---\n").into_bytes()),
        (
            "letter case",
            CLEAN
                .replace("kind: Service", "Kind: service")
                .replace("appProtocol", "appprotocol")
                .into_bytes(),
        ),
        (
            "quoted numbers",
            CLEAN.replace("port: 9092", "port: \"9092\"").into_bytes(),
        ),
        (
            "YAML 1.1 booleans",
            CLEAN.replace("true", "yes").into_bytes(),
        ),
    ] {
        assert_eq!(objects(bytes), clean, "{name}");
    }
}

#[test]
fn yaml_and_json_dumps_are_alike() {
    let yaml = objects(include_str!("../data/cluster-dump.yaml"));
    assert_eq!(yaml.len(), 13);
    assert_eq!(yaml, objects(include_str!("../data/cluster-dump.json")));
    assert_eq!(
        yaml,
        objects(include_str!("../data/cluster-dump.json").replace("    ", "\t"))
    );
}

#[test]
fn lists_of_every_shape() {
    let item = r#""metadata":{"name":"a","annotations":{"x":"\ud83d\ude00\/"}},"spec":{"ports":[{"port":80}]}"#;
    for list in [
        format!(r#"{{"kind":"ServiceList","apiVersion":"v1","items":[{{{item}}}]}}"#),
        format!(r#"{{"items":[{{{item},"kind":"Service"}}],"kind":"List"}}"#),
        format!(r#"[{{{item},"kind":"Service"}}]"#),
    ] {
        assert_eq!(objects(&list), objects(SERVICE), "{list}");
    }
}

#[test]
fn nothing_to_read_is_no_error() {
    let fqdn = "kind: EndpointSlice\nmetadata: {name: a}\naddressType: FQDN\nendpoints: [{addresses: [a.test]}]";
    for text in [
        "",
        "# nothing\n",
        "---\n---\n",
        "kind: List\nitems: null",
        "replicas: 3",
        "[\"a\"]",
        fqdn,
    ] {
        assert_eq!(objects(text), [], "{text}");
    }
}

#[test]
fn endpoints_and_beta_slices_are_read() {
    let endpoints = "kind: Endpoints\nmetadata: {name: a}\nsubsets:\n- addresses: [{ip: 10.0.0.1}]\n  \
        notReadyAddresses: [{ip: 10.0.0.2}]\n  ports: [{port: 80, appProtocol: http}]";
    let [Object::Slice(slice)] = &objects(endpoints)[..] else {
        panic!("not one slice")
    };
    assert_eq!(
        slice
            .endpoints
            .iter()
            .map(|endpoint| endpoint.ready)
            .collect::<Vec<_>>(),
        [true, false]
    );
    assert_eq!(slice.ports[0].app_protocol.as_deref(), Some("http"));
    assert_eq!(
        objects(CLEAN.replace("k8s.io/v1", "k8s.io/v1beta1")),
        objects(CLEAN)
    );
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, expected) in [
        (
            SERVICE.repeat(2),
            "8: a second object begins here; insert a line of ---",
        ),
        (
            SERVICE.replace("80", "eighty"),
            "7: port: \"eighty\" is not a port number",
        ),
        (
            SERVICE.replace("80", "70000"),
            "7: port: \"70000\" is not a port number",
        ),
        (
            format!("{SERVICE}    protocol: HTTP\n"),
            "8: protocol: \"HTTP\" is not TCP, UDP or SCTP",
        ),
        (
            format!("{SERVICE}    port: 81\n"),
            "8: port is given twice (first on line 7)",
        ),
        (
            format!("{SERVICE}  clusterIP: 10.0.0\n"),
            "8: clusterIP: \"10.0.0\" is not an IP address",
        ),
        (
            SERVICE.replace("  - port", "    port"),
            "6: ports must be a list",
        ),
        (
            SERVICE.replace("  name: a", "  namespace: a"),
            "3: this object has no metadata.name",
        ),
        (
            SERVICE.replace("kind: Service\n", ""),
            "1: this object has no kind",
        ),
        (SERVICE.replace("  name", "\tname"), "4: "),
        (
            SERVICE.replace(": ", ":\u{a0}"),
            "1: expected a Kubernetes object (line 1 has a no-break",
        ),
        (
            "just some words".to_owned(),
            "1: expected a Kubernetes object",
        ),
    ] {
        let error = error(&text);
        assert!(error.starts_with(expected), "{error} is not {expected}");
    }
}

#[test]
fn a_doubtful_value_is_warned_of_at_its_line() {
    let read = manifest::parse(
        format!("{SERVICE}    appProtocol: HTTP2\n").as_bytes(),
        &Limits::default(),
    );
    let [Problem { line: 8, message }] = &read.unwrap().warnings[..] else {
        panic!("not one warning at 8")
    };
    assert!(message.contains("TLS on GKE"), "{message}");
}

#[test]
fn text_in_another_encoding_is_named() {
    let problem = manifest::parse(b"kind: X # caf\xe9\n", &Limits::default()).unwrap_err();
    assert!(problem.message.contains("not UTF-8"), "{problem:?}");
}

#[test]
fn a_name_that_could_join_nothing_is_warned_of() {
    let read = manifest::parse(
        SERVICE.replace("name: a", "name: a.").as_bytes(),
        &Limits::default(),
    );
    let warning = Problem {
        line: 4,
        message: "name: \"a.\" is not a valid Kubernetes name".into(),
    };
    assert_eq!(read.unwrap().warnings, [warning]);
}

#[test]
fn nesting_and_aliases_are_limited() {
    let like_the_proxys = std::thread::Builder::new().stack_size(8 << 20);
    like_the_proxys
        .spawn(nesting_and_aliases)
        .unwrap()
        .join()
        .unwrap();
}

fn nesting_and_aliases() {
    let nested = |depth| format!("kind: X\na: {}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(objects(nested(90)), []);
    let deepest = Limits {
        yaml_depth: 200,
        ..Limits::default()
    };
    let maps = format!("kind: X\na: {}{}", "{a: ".repeat(199), "}".repeat(199));
    assert_eq!(
        manifest::parse(maps.as_bytes(), &deepest).unwrap().objects,
        []
    );
    for depth in [150, 100_000] {
        assert!(
            error(&nested(depth)).contains("limits.yamlDepth"),
            "{}",
            error(&nested(depth))
        );
    }
    let laughs = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1));
    let laughs = format!("kind: X\na0: &a0 [x]\n{}", laughs.collect::<String>());
    assert!(
        error(&laughs).contains("limits.yamlAliasNodes"),
        "{}",
        error(&laughs)
    );
    let merged =
        "kind: Service\nbase: &b {port: 80}\nmetadata: {name: a}\nspec: {ports: [{<<: *b}]}";
    assert_eq!(objects(merged), objects(SERVICE));
}
