//! HTTPRoutes, on declared and undeclared ports.

use std::{fs, process::Command};

use crate::{
    harness::{BINARY, GET, Pair, Peer, Proxy, backend, slice, words},
    web::{Client, Web, service},
};

/// The Services `web`, `a`, `b` and `c`, each with a server of that name.
pub fn world(app_protocol: &str) -> String {
    let each = ["web", "a", "b", "c"]
        .map(|name| service(name, app_protocol, "") + &Web::start(name).slice(name, app_protocol));
    each.concat()
}

pub fn route(name: &str, rules: &str) -> String {
    format!(
        "---\napiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {{name: {name}}}\n\
         spec:\n  parentRefs: [{{group: core, kind: Service, name: web, port: 80}}]\n  rules: [{rules}]\n"
    )
}

pub fn split(a: u32, b: u32) -> String {
    route(
        "canary",
        &format!(
            "{{backendRefs: [{{name: a, port: 80, weight: {a}}}, {{name: b, port: 80, weight: {b}}}]}}"
        ),
    )
}

pub fn rule(matches: &str, backend: &str) -> String {
    format!("{{matches: [{matches}], backendRefs: [{{name: {backend}, port: 80}}]}},")
}

pub fn start(manifest: &str) -> Proxy {
    Proxy::with_manifest(manifest, &["web:80"], "")
}

#[test]
fn weights_shift_on_a_connection_that_stays_open() {
    for app_protocol in ["http", "null"] {
        let world = world(app_protocol);
        let proxy = start(&(world.clone() + &split(100, 0)));
        let mut client = Client::of(&proxy);
        assert_eq!(client.answerers("GET /"), "a");
        for (a, b) in [(90, 10), (50, 50)] {
            proxy.rewrite(&(world.clone() + &split(a, b)));
            let counts = client.tally("GET /", 200);
            assert!(
                counts["b"].abs_diff(2 * b as usize) <= 2 && counts.len() == 2,
                "{counts:?}"
            );
        }
        proxy.rewrite(&world);
        assert_eq!(client.answerers("GET /"), "web");
    }
}

#[test]
fn matches_follow_the_precedence_of_the_specification() {
    let prefix = "path: {type: PathPrefix, value: /api}";
    let rules = [
        rule(&format!("{{{prefix}}}"), "a"),
        rule("{path: {type: PathPrefix, value: /api/v2/}}", "b"),
        rule("{path: {type: Exact, value: /api/v2}}", "c"),
        rule(
            &format!("{{{prefix}, queryParams: [{{name: v, value: 'x y'}}]}}"),
            "web",
        ),
        rule(
            &format!("{{{prefix}, headers: [{{name: X-Canary, value: always}}]}}"),
            "b",
        ),
        rule(&format!("{{{prefix}, method: POST}}"), "c"),
        rule(
            "{headers: [{type: RegularExpression, name: cookie, value: '^(.*?;)?(canary=1)(;.*)?$'}]}",
            "c",
        ),
    ];
    let later = route("zz", &rule(&format!("{{{prefix}}}"), "c"));
    let proxy = start(&(world("http") + &later + &route("rules", &rules.concat())));
    let mut client = Client::of(&proxy);
    for (request, expected) in [
        ("GET /api", "a"),
        ("GET /api/?v=z", "a"),
        ("GET http://web/api/v1", "a"),
        ("GET /apis", "404"),
        ("GET /API", "404"),
        ("GET /api/v2/users", "b"),
        ("GET /api/v2?x", "c"),
        ("GET /api?u=1&v=x%20y", "web"),
        ("GET /api?v=x+y", "web"),
        ("GET /api?v=x%20y\nx-canary: always", "b"),
        ("GET /api\nx-canary: Always", "a"),
        ("POST /api\nx-canary: always", "c"),
        ("GET /\nCookie: id=7;canary=1", "c"),
    ] {
        assert_eq!(client.ask(request), expected, "{request}");
    }
}

#[test]
fn pipelined_requests_for_different_backends_are_answered_in_order() {
    let rules = ["a", "b", "gone"].map(|it| rule(&format!("{{path: {{value: /{it}}}}}"), it));
    let proxy = start(&(world("http") + &route("rules", &rules.concat())));
    let (mut client, order) = (
        Client::of(&proxy),
        ["a", "a", "b", "gone", "gone", "a", "b"],
    );
    client.0.get_mut().send(
        order
            .map(|it| format!("GET /{it} HTTP/1.1\r\n\r\n"))
            .concat()
            .as_bytes(),
    );
    for expected in order {
        let body = client.response().unwrap().1;
        assert!(
            body == expected || body.contains(&format!("default/{expected} is not known")),
            "{body}"
        );
    }
}

#[test]
fn an_invalid_backend_gets_its_share_as_500_and_an_empty_one_as_503() {
    let backends = "{backendRefs: [{name: a, port: 80}, {name: gone, port: 80}, {name: b, port: 81}, {name: empty, port: 80}]}";
    let proxy = start(&(world("http") + &service("empty", "http", "") + &route("r", backends)));
    let counts = Client::of(&proxy).tally("GET /", 100);
    for (answer, share) in [("a", 25), ("500", 50), ("503", 25)] {
        assert!(counts[answer].abs_diff(share) <= 2, "{counts:?}");
    }
}

#[test]
fn a_rule_that_cannot_be_applied_fails_closed_and_alone() {
    let filtered = "{backendRefs: [{name: a, port: 80}]}, {matches: [{path: {value: /auth}}], filters: [{type: ExtensionRef}], backendRefs: [{name: b, port: 80}]}, {matches: [{path: {value: /admin}}]}";
    let proxy = start(&(world("http") + &route("r", filtered)));
    let mut client = Client::of(&proxy);
    assert_eq!(
        ["GET /", "GET /auth", "GET /admin"].map(|request| client.ask(request)),
        ["a", "500", "500"]
    );
    let file = proxy.manifest_path();
    for (command, code, texts) in [
        (&["check"][..], 1, ["unsupported-route", "ExtensionRef"]),
        (
            &["explain", "web:80", "--manifests"],
            0,
            ["rules[1] answers 500", "ExtensionRef"],
        ),
    ] {
        let output = Command::new(BINARY)
            .args(command)
            .arg(&file)
            .output()
            .unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(
            output.status.code() == Some(code) && texts.iter().all(|it| said.contains(it)),
            "{said}"
        );
    }
    fs::write(&file, world("tcp") + &split(1, 1)).unwrap();
    proxy.logged("not applied, since the port is opaque");
    assert_eq!(Client::of(&proxy).answerers("GET /"), "web");
}

#[test]
fn check_speaks_up_about_a_route_that_would_not_do_as_meant() {
    let good = service("web", "http", "")
        + &service("a", "http", "")
        + &route("r", &rule("{path: {value: /x}}", "a"));
    let file = tempfile::NamedTempFile::new().unwrap();
    for (from, to, said) in [
        (
            "group: core, kind: Service",
            "group: ''",
            "write kind: Service",
        ),
        ("group: core", "group: v1", "outside the core group"),
        ("group: core, ", "", "outside the core group"),
        (
            "name: web, port: 80}]\n  rules",
            "name: web, prot: 81}]\n  rules",
            "prot",
        ),
        (
            "name: web, port: 80}]\n  rules",
            "name: web, port: 81}]\n  rules",
            "unattached-route",
        ),
        (
            "{matches",
            "{sessionPersistence: {}, matches",
            "sessionPersistence",
        ),
        ("value: /x", "value: '/x?a=1'", "use queryParams"),
        ("path: {value: /x}", "method: 'GET,POST'", "not one method"),
        (
            "path: {value: /x}",
            "headers: [{name: ':authority', value: a}]",
            "host stands for",
        ),
        (
            "name: a, port: 80}]}",
            "name: b, port: 80}]}",
            "invalid-backend",
        ),
        (
            "{matches",
            "{timeouts: {}, filters: [], matches",
            "Errors: 0. Warnings: 2.",
        ),
    ] {
        fs::write(&file, good.replace(from, to)).unwrap();
        let output = Command::new(BINARY)
            .arg("check")
            .arg(file.path())
            .output()
            .unwrap();
        let output = String::from_utf8(output.stdout).unwrap();
        assert!(output.contains(said), "{to}: {output}");
    }
}

/// An undeclared `web` with the test's own server, and a route that leads all HTTP away from it.
fn undeclared() -> (Proxy, Web) {
    let ((listener, address), web) = (backend(), Web::start("a"));
    let own = service("web", "null", "") + &slice("web", address.port(), "null");
    let mut proxy =
        start(&(own + &service("a", "null", "") + &web.slice("a", "null") + &split(1, 0)));
    proxy.backends.push(listener);
    (proxy, web)
}

#[test]
fn on_an_undeclared_port_proof_of_http_drops_the_early_upstream() {
    let (proxy, _web) = undeclared();
    let Pair { mut ends, address } = proxy.connect(0);
    ends.client.send(GET);
    ends.client
        .expect(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na");
    assert_eq!(ends.server.rest(), b"");
    assert_eq!(
        words(&proxy.record(address), &["balancing", "reason"]),
        "balanced sniffed"
    );
}

#[test]
fn on_an_undeclared_port_all_else_goes_on_unharmed() {
    let (proxy, web) = undeclared();
    let settings = b"\0\0\0\x04\0\0\0\0\0";
    for (client, server, balancing) in [
        (&b"\0\0\0\x0e\0\x12\0\0\0\0\0\x01"[..], &b""[..], "pinned"),
        (b"", b"220 mail ESMTP\r\n", "pinned"),
        (b"", b"J\0\0\0\n8.0.36\0", "pinned"),
        (b"GET key\r\n", b"", "pinned"),
        (b"ruok", b"", "unrouted"),
        (b"GET / HT", b"", "unrouted"),
        (b"", settings, "unrouted"),
    ] {
        let mut pair = proxy.connect(0);
        pair.exchange(client, server);
        pair.exchange(b"TP/1.1\r\n\r\n", b"more");
        assert_eq!(
            proxy.record(pair.address)["balancing"],
            balancing,
            "{}",
            client.escape_ascii()
        );
    }
    assert_eq!(
        (
            web.connections(),
            proxy.metric("balancing_connections_total", "unrouted")
        ),
        (0, 3.)
    );
}

#[test]
fn a_route_whose_regular_expressions_pass_its_budget_is_reported_and_fails_closed() {
    let costly = |count| {
        let matches = (0..count).map(|number| {
            format!(
                "{{path: {{type: RegularExpression, value: '/(?:[ab]{{100}}){{50}}|/{number}'}}}},"
            )
        });
        route("costly", &rule(&matches.collect::<String>(), "a"))
    };
    let world = world("http");
    let proxy = start(&(world.clone() + &costly(10)));
    assert_eq!(Client::of(&proxy).ask("GET /7"), "a");
    proxy.rewrite(&(world + &costly(60)));
    assert_eq!(Client::of(&proxy).ask("GET /7"), "500");
    proxy.logged("states in one route");
}

#[test]
fn behind_a_tls_listener_a_route_on_an_https_port_is_said_to_be_applied() {
    let folder = tempfile::TempDir::new().unwrap();
    let issued = rcgen::generate_simple_self_signed(["web".to_owned()]).unwrap();
    let [certificate, key] = ["tls.crt", "tls.key"].map(|name| folder.path().join(name));
    fs::write(&certificate, issued.cert.pem()).unwrap();
    fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
    let [certificate, key] = [certificate.display(), key.display()];
    let target = format!(
        "web:80,tls-cert={certificate},tls-key={key},backend-ca={certificate},backend-name=web"
    );
    let proxy = Proxy::with_manifest(&(world("https") + &split(1, 1)), &[target], "");
    let ports = proxy.json("/ports");
    let web = ports
        .iter()
        .find(|row| row["target"] == "web.default:80")
        .unwrap();
    assert_eq!(web["balancing"], "balanced");
    assert_eq!(web["routes"][0]["applied"], true);
    assert!(proxy.logs(|line| line["level"] == "WARN").is_empty());
}

#[test]
fn an_external_name_is_no_backend() {
    let external = service(
        "ext",
        "http",
        "type: ExternalName, externalName: example.com",
    );
    let proxy = start(&(world("http") + &external + &route("r", &rule("", "ext"))));
    let mut client = Client::of(&proxy);
    client.send("GET /");
    let (head, body) = client.response().unwrap();
    assert!(
        head.starts_with("HTTP/1.1 500") && body.contains("ExternalName"),
        "{head}{body}"
    );
}

#[test]
fn a_path_that_its_server_would_read_as_a_blocked_one_is_blocked() {
    let rules = rule("", "a") + "{matches: [{path: {value: /admin}}]}";
    let proxy = start(&(world("http") + &route("r", &rules)));
    let mut client = Client::of(&proxy);
    for path in ["/admin", "/x/../admin", "//admin", "/%61dmin", "/./admin/x"] {
        assert_eq!(client.ask(&format!("GET {path}")), "500", "{path}");
    }
    assert_eq!(client.ask("GET /admins"), "a");
}

#[test]
fn requests_are_counted_by_route_backend_and_result() {
    let failing = Web::start("b");
    failing.answer_with(503);
    let services = ["web", "a", "b"]
        .map(|name| service(name, "http", ""))
        .concat();
    let slices = Web::start("a").slice("a", "http") + &failing.slice("b", "http");
    let proxy = start(&(services + &slices + &split(50, 50)));
    let counts = Client::of(&proxy).tally("GET /", 40);
    for (backend, status, result, count) in [
        ("a", 200, "success", counts["a"]),
        ("b", 503, "failure", counts["503"]),
    ] {
        let labels = format!(
            r#"route="default/canary",backend="default/{backend}:80",status="{status}",grpc_status="",result="{result}""#
        );
        assert_eq!(proxy.metric("route_requests_total", &labels), count as f64);
    }
}

#[test]
fn explain_follows_one_request_for_the_clients_of_a_namespace() {
    let rules = rule("", "a")
        + "{name: canary, matches: [{path: {value: /api}, headers: [{name: x-canary, value: always}]}], timeouts: {request: 2s}, \
           filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}], \
           backendRefs: [{name: b, port: 80, weight: 3}, {name: gone, port: 80}]}";
    let consumer = route(
        "own, namespace: shop",
        "{backendRefs: [{name: c, namespace: default, port: 80}]}",
    )
    .replace("name: web,", "name: web, namespace: default,");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, world("http") + &route("r", &rules) + &consumer).unwrap();
    let explain = |more: &[&str]| {
        let mut command = Command::new(BINARY);
        command
            .args(["explain", "web.default:80", "--manifests"])
            .arg(file.path())
            .args(more);
        let output = command.output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let canary = explain(&["--request", "GET /api/v2?x", "-H", "X-Canary: always"]);
    for line in [
        "Rule:     HTTPRoute default/r, rules[1] (canary): /api/* x-canary=always",
        "Does:     timeout 2s",
        "Result:   75% to default/b:80, as GET web/new/v2?x",
        "Result:   25% answered with 500",
    ] {
        assert!(canary.contains(line), "{canary}");
    }
    assert!(explain(&["--request", "/api/v2"]).contains("100% to default/a:80"));
    assert!(
        explain(&["--request", "/api/v2", "--from", "shop/api"]).contains("100% to default/c:80")
    );
    assert!(explain(&["--request", "GET api"]).contains("expected a method and a path"));
}
