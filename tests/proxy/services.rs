//! Forwarding to Services, overrides, and manifests that change while the proxy runs.

use std::{fs, os::unix::fs::symlink};

use crate::harness::{GET, OK, Pair, Peer, Proxy, backend, closed_port, eventually, slice, words};

/// `HANDLING REASON` of a new connection to the first listener that carries one request.
fn probe(proxy: &Proxy) -> String {
    let mut pair = proxy.connect(0);
    pair.exchange(GET, OK);
    words(&proxy.record(pair.address), &["handling", "reason"])
}

fn wait_for(proxy: &Proxy, expected: &str) {
    eventually(expected, || (probe(proxy) == expected).then_some(()));
}

fn port(proxy: &Proxy) -> u16 {
    proxy.backends[0].local_addr().unwrap().port()
}

#[test]
fn an_edit_governs_new_connections_and_leaves_open_ones_alone() {
    let proxy = Proxy::start(&["http"], "");
    let mut open = proxy.connect(0);
    open.exchange(GET, OK);

    fs::write(proxy.manifest_path(), slice("a", port(&proxy), "tcp")).unwrap();
    wait_for(&proxy, "opaque declared");
    let second = proxy.manifest_path().with_file_name("second.YML");
    fs::write(&second, slice("b", port(&proxy), "http")).unwrap();
    wait_for(&proxy, "opaque conflict");
    let warning = proxy.logged("declarations disagree").to_string();
    assert!(
        warning.contains("default/a") && warning.contains("default/b"),
        "{warning}"
    );
    fs::remove_file(second).unwrap();
    fs::remove_file(proxy.manifest_path()).unwrap();
    wait_for(&proxy, "http1 sniffed");

    open.exchange(GET, OK);
    let record = proxy.record(open.address);
    assert_eq!(
        (words(&record, &["handling", "reason"]), &record["requests"]),
        ("http1 declared".into(), &2.into())
    );
}

#[test]
fn a_broken_edit_is_reported_and_the_last_good_state_stays() {
    let proxy = Proxy::start(&["tcp"], "limits: {manifestSize: 1KiB}");
    let good = slice("a", port(&proxy), "http");
    for (broken, cause) in [
        (format!("{good}oops: [\n"), "app.yaml:6: "),
        (
            format!("{good}{}", "# padding\n".repeat(200)),
            "larger than limits.manifestSize",
        ),
        (String::new(), "has become empty"),
    ] {
        fs::write(proxy.manifest_path(), broken).unwrap();
        assert_eq!(proxy.logged(cause)["level"], "ERROR");
        assert_eq!(probe(&proxy), "opaque declared");
    }
    assert_eq!(
        (proxy.metric("manifests_stale", ""), proxy.get("/ready").0),
        (1., 200)
    );
    fs::write(proxy.manifest_path(), good).unwrap();
    wait_for(&proxy, "http1 declared");
    assert_eq!(
        (
            proxy.metric("manifests_stale", ""),
            proxy.metric("manifest_errors_total", "")
        ),
        (0., 3.)
    );
}

#[test]
fn a_mounted_config_map_swaps_a_symlink() {
    let proxy = Proxy::start(&["null"], "");
    let folder = proxy.folder.path().join("manifests");
    fs::remove_file(proxy.manifest_path()).unwrap();
    symlink("..data/app.yaml", proxy.manifest_path()).unwrap();
    for (version, app_protocol, expected) in [
        ("..1", "tcp", "opaque declared"),
        ("..2", "http", "http1 declared"),
    ] {
        fs::create_dir(folder.join(version)).unwrap();
        fs::write(
            folder.join(version).join("app.yaml"),
            slice("a", port(&proxy), app_protocol),
        )
        .unwrap();
        symlink(version, folder.join("..next")).unwrap();
        fs::rename(folder.join("..next"), folder.join("..data")).unwrap();
        wait_for(&proxy, expected);
    }
}

#[test]
fn ready_endpoints_take_turns_and_unready_ones_are_reached_only_by_address() {
    let [(first, a), (second, b), (third, c)] = [(); 3].map(|()| backend());
    let unready = slice("web", c.port(), "tcp")
        .replace("]}]\nports", "], conditions: {ready: false}}]\nports");
    let manifest = [
        slice("web", a.port(), "tcp"),
        slice("web", b.port(), "tcp"),
        slice("web", b.port(), "tcp"),
        unready,
    ];
    let proxy = Proxy::with_manifest(&manifest.concat(), &["web:web", &c.to_string()], "");

    let clients = [(); 4].map(|()| proxy.dial(0));
    let mut destinations = clients
        .each_ref()
        .map(|it| words(&proxy.record(it.local_addr().unwrap()), &["destination"]));
    let mut expected = [a, a, b, b].map(|it| it.to_string());
    destinations.sort();
    expected.sort();
    assert_eq!(destinations, expected);
    [&first, &first, &second, &second]
        .iter()
        .for_each(|backend| drop(backend.accept().unwrap()));

    let mut direct = Pair::new(proxy.dial(1), &third);
    direct.exchange(GET, OK);
    assert_eq!(
        words(
            &proxy.record(direct.address),
            &["handling", "reason", "service"]
        ),
        "opaque declared default/web"
    );
}

#[test]
fn a_connection_with_nowhere_to_go_is_reset_and_the_record_says_why() {
    let (_socket, closed) = closed_port();
    let closed = closed.to_string();
    let manifest =
        "kind: Service\nmetadata: {name: empty}\nspec: {ports: [{port: 80, appProtocol: tcp}]}\n";
    let proxy = Proxy::with_manifest(
        manifest,
        &[&closed, "empty:80", "absent:80", "later:web"],
        "",
    );
    fs::write(
        proxy.manifest_path(),
        format!(
            "{manifest}{}",
            slice("later", proxy.listeners[3].port(), "tcp")
        ),
    )
    .unwrap();
    proxy.logged("manifests reloaded");
    for (listener, ending, why) in [
        (0, "server connect-refused", "Connection refused"),
        (1, "proxy no-endpoint", "no EndpointSlice has the label"),
        (
            2,
            "proxy no-endpoint",
            "no Service or EndpointSlice is known",
        ),
        (3, "proxy loop", "own listener"),
    ] {
        let client = proxy.expect_turned_away(listener);
        assert_eq!(words(&client, &["closedBy", "closeCause"]), ending);
        assert!(client["notes"].to_string().contains(why), "{client}");
    }
}

#[test]
fn an_override_beats_the_declaration() {
    let (listener, address) = backend();
    let config = format!("protocols: {{{}: kafka}}", address.port());
    let mut proxy = Proxy::with_manifest(&slice("a", address.port(), "http"), &["a:web"], &config);
    proxy.backends.push(listener);
    assert_eq!(probe(&proxy), "opaque override");
}

#[test]
fn several_workers_share_a_listener() {
    let proxy = Proxy::start(&["http"], "workers: 3");
    let mut pairs: Vec<_> = (0..30).map(|_| proxy.connect(0)).collect();
    pairs.iter_mut().for_each(|pair| pair.exchange(GET, OK));
    assert_eq!(proxy.metric("http_requests_total", r#"status="200""#), 30.);
    pairs[0].ends.client.expect_silence();
}

#[test]
fn a_blank_file_counts_as_an_empty_one() {
    let proxy = Proxy::start(&["tcp"], "");
    let blanks: [&[u8]; 4] = [b"\n", b" \t\r\n", b"\xef\xbb\xbf\r\n", b"\xff\xfe\r\0\n\0"];
    for (index, blank) in blanks.into_iter().enumerate() {
        fs::write(proxy.manifest_path(), blank).unwrap();
        eventually("the error", || {
            let errors = proxy.logs(|line| line.to_string().contains("has become empty"));
            (errors.len() > index).then_some(())
        });
        assert_eq!(probe(&proxy), "opaque declared");
    }
}

#[test]
fn a_file_that_is_never_still_holds_back_only_itself() {
    let proxy = Proxy::start(&["tcp"], "");
    let restless = proxy.manifest_path().with_file_name("restless.yaml");
    let conflicting = slice("b", port(&proxy), "tcp");
    fs::write(proxy.manifest_path(), slice("a", port(&proxy), "http")).unwrap();
    eventually("the other file's edit", || {
        fs::write(&restless, &conflicting).unwrap();
        (probe(&proxy) == "http1 declared").then_some(())
    });
    proxy.logged("restless.yaml\" keeps changing");
    wait_for(&proxy, "opaque conflict");
    assert_eq!(proxy.metric("manifests_stale", ""), 0.);
}

#[test]
fn a_file_that_is_replaced_all_the_time_is_loaded() {
    let proxy = Proxy::start(&["tcp"], "");
    let mut drafts = (0..).map(|number| proxy.folder.path().join(format!("draft{number}")));
    eventually("the edit", || {
        let draft = drafts.next()?;
        fs::write(&draft, slice("a", port(&proxy), "http")).unwrap();
        // The link keeps the inode from being used again.
        fs::hard_link(&draft, draft.with_extension("kept")).unwrap();
        fs::rename(draft, proxy.manifest_path()).unwrap();
        (probe(&proxy) == "http1 declared").then_some(())
    });
}

#[test]
fn only_an_endpoints_first_address_counts() {
    let manifest = slice("web", 80, "http").replace("[127.0.0.1]", "[127.0.0.2, 127.0.0.3]");
    let proxy = Proxy::with_manifest(&manifest, &["web:web"], "");
    let endpoints = &proxy.json("/ports")[0]["endpoints"];
    assert_eq!(endpoints.as_array().unwrap().len(), 1);
    assert_eq!(endpoints[0]["address"], "127.0.0.2:80");
}
