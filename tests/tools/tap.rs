//! `portwise tap --admin`, on a running proxy.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, Command, Stdio},
};

use serde_json::Value;

use crate::{
    command::{assert_plain, run},
    harness::{BINARY, GET, OK, Peer, Proxy, backend, slice, words},
    openings,
};

const KAFKA: &[u8] = b"\0\0\0\x13\0\x12\0\x03\0\0\0\x01\0\x09\x1b[2J\n'\x9b;x";
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A tap that is live by the time that this returns.
fn tap(proxy: &Proxy, flags: &str) -> Child {
    let mut command = Command::new(BINARY);
    command.args(format!("tap --admin {} --duration 30s {flags}", proxy.admin).split(' '));
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert!(line.contains("tapping"), "{line}");
    child
}

fn output(tap: Child) -> String {
    let done = tap.wait_with_output().unwrap();
    assert!(done.status.success());
    String::from_utf8(done.stdout).unwrap()
}

fn events(tap: Child) -> Vec<Value> {
    output(tap)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// One connection that says this much, and is over.
fn say(proxy: &Proxy, listener: usize, bytes: &[u8]) {
    let mut pair = proxy.connect(listener);
    pair.ends.client.send(bytes);
    let _ = pair.ends.server.read(&mut [0; 4096]);
    pair.ends.client.fin();
    let address = pair.address;
    drop(pair.ends.server);
    proxy.ending(address);
}

fn suggested(proxy: &Proxy) -> Vec<String> {
    let all = run(
        &format!("tap --admin {} --suggest -o json", proxy.admin),
        "",
    )
    .list();
    all.iter()
        .map(|patch| {
            format!(
                "{} {}",
                words(&patch["object"], &["kind", "name"]),
                words(patch, &["appProtocol"])
            )
        })
        .collect()
}

#[test]
fn connections_and_requests_are_shown_as_they_happen_and_secrets_only_on_request() {
    let proxy = Proxy::start(&["http", "null"], "");
    let [plain, bytes, filtered, table] = [
        "-o json --count 3",
        "-o json --count 3 --first-bytes",
        "-o json --count 1 --service app0 --path /a",
        "--count 3",
    ]
    .map(|flags| tap(&proxy, flags));
    let mut pair = proxy.connect(0);
    pair.exchange(b"GET /a?key=hidden HTTP/1.1\r\nCookie: hidden\r\n\r\n", OK);
    pair.ends.client.fin();
    pair.ends.server.rest();
    drop(pair);

    let (seen, table) = (events(plain), output(table));
    assert_eq!(
        seen.iter()
            .map(|event| words(event, &["event"]))
            .collect::<Vec<_>>(),
        ["open", "request", "close"]
    );
    assert_eq!(words(&seen[1]["request"], &["method", "path"]), "GET /a");
    let fields = ["declared", "observed", "handling", "closedBy", "closeCause"];
    assert_eq!(
        words(&seen[2]["connection"], &fields),
        "http1 http1 http1 client fin"
    );
    assert!(
        table.contains("GET /a 200") && table.contains("fin by client, 46 B from"),
        "{table}"
    );
    assert_eq!(events(filtered)[0]["event"], "request");
    assert!(
        events(bytes)[1]["bytes"]["hex"]
            .as_str()
            .unwrap()
            .contains(&hex::encode("hidden"))
    );
    for text in [format!("{seen:?}"), table, proxy.get("/connections").1] {
        assert!(
            !text.contains("hidden") && !text.contains(&hex::encode("hidden")),
            "{text}"
        );
    }
}

#[test]
fn text_from_the_wire_stays_text() {
    let proxy = Proxy::start(&["null", "http"], "");
    let taps = [
        "--first-bytes --count 12",
        "--first-bytes --count 12 -o json",
    ];
    let taps = taps.map(|flags| tap(&proxy, flags));
    let mut hello = openings::all()
        .into_iter()
        .find(|opening| opening.id == "tls-13-node")
        .unwrap()
        .chunks
        .remove(0)
        .bytes;
    let at = hello
        .windows(7)
        .position(|window| window == b"example")
        .unwrap();
    hello[at..at + 7].copy_from_slice(b"\x1b]0;x\x07\n");
    say(&proxy, 0, &hello);
    say(&proxy, 1, KAFKA);
    proxy
        .connect(0)
        .exchange("GET /\u{9b}2J\u{202e} HTTP/1.1\r\n\r\n".as_bytes(), OK);

    let [table, json] = taps.map(output);
    for shown in [
        r#"SNI "\x1b]0;x\x07\n.test""#,
        r#"ApiVersions v3, client id "\x1b[2J\n\'\x9b;x""#,
        r"GET /\xc2\x9b2J\xe2\x80\xae 200",
    ] {
        assert!(table.contains(shown), "{shown} is not in {table}");
    }
    let script = run(&format!("tap --admin {} --suggest", proxy.admin), "").stdout;
    assert!(
        script
            .lines()
            .all(|line| line.starts_with("# ") || line.starts_with("kubectl "))
            && !script.contains("2J")
    );
    let logs = proxy
        .logs(|_| true)
        .iter()
        .flat_map(|carried| carried.as_object().unwrap().values())
        .filter_map(Value::as_str)
        .collect();
    [table, json, script, logs, proxy.get("/connections").1]
        .iter()
        .for_each(|text| assert_plain(text));
}

#[test]
fn suggestions_follow_what_each_port_carried() {
    let proxy = Proxy::start(
        &[
            "null", "null", "null", "http", "http", "http", "tcp", "null",
        ],
        "",
    );
    let traffic: [&[&[u8]]; 8] = [
        &[GET],
        &[PREFACE],
        &[GET, GET, b"\x01\x02"],
        &[KAFKA],
        &[PREFACE],
        &[GET, PREFACE],
        &[GET],
        &[],
    ];
    for (listener, connections) in traffic.into_iter().enumerate() {
        connections
            .iter()
            .for_each(|bytes| say(&proxy, listener, bytes));
    }
    // A health check says nothing of a port.
    drop(proxy.connect(0));
    let values = [
        (0, "http"),
        (1, "kubernetes.io/h2c"),
        (2, "tcp"),
        (3, "tcp"),
        (4, "kubernetes.io/h2c"),
    ];
    let port = |at: usize| proxy.backends[at].local_addr().unwrap().port();
    assert_eq!(
        suggested(&proxy),
        values.map(|(at, value)| format!("EndpointSlice app{at}-{} {value}", port(at)))
    );
}

#[test]
fn what_was_not_http_still_counts_after_it_has_left_the_history() {
    let proxy = Proxy::start(&["null", "http"], "limits: {history: 1}");
    say(&proxy, 1, KAFKA);
    [KAFKA, GET, GET]
        .iter()
        .for_each(|bytes| say(&proxy, 0, bytes));
    assert_eq!(
        suggested(&proxy)
            .iter()
            .map(|patch| patch.ends_with(" tcp"))
            .collect::<Vec<_>>(),
        [true; 2]
    );
}

#[test]
fn the_patch_names_the_services_own_port() {
    let (listener, address) = backend();
    let service = "kind: Service\nmetadata: {name: db}\n\
        spec: {ports: [{name: udp, port: 53, protocol: UDP}, {name: web, port: 53, appProtocol: http}]}\n";
    let managed =
        "labels: {endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io, ";
    let manifest =
        service.to_owned() + &slice("db", address.port(), "http").replace("labels: {", managed);
    let mut proxy = Proxy::with_manifest(&manifest, &["db:53"], "");
    proxy.backends.push(listener);
    say(&proxy, 0, KAFKA);
    assert_eq!(
        run(
            &format!("tap --admin {} --suggest --context a;b", proxy.admin),
            ""
        )
        .stdout,
        "# Service default/db port 53 declares \"http\", and carried kafka (1).\n\
         kubectl --context='a;b' --namespace=default patch service/db --type=json -p \
         '[{\"op\":\"test\",\"path\":\"/spec/ports/1/port\",\"value\":53},\
         {\"op\":\"add\",\"path\":\"/spec/ports/1/appProtocol\",\"value\":\"tcp\"}]'\n"
    );
}

#[test]
fn taps_are_limited_and_their_places_come_back() {
    let proxy = Proxy::start(&["null"], "");
    let taps: Vec<_> = (0..8).map(|_| tap(&proxy, "--port 1")).collect();
    let once = || run(&format!("tap --admin {} --duration 0s", proxy.admin), "");
    assert!(once().stderr.contains("8 taps are open already"));
    for mut tap in taps {
        drop(tap.stdout.take());
        crate::harness::eventually("a tap to see its pipe closed", || tap.try_wait().unwrap());
    }
    crate::harness::eventually("a free place", || (once().status == 0).then_some(()));
}
