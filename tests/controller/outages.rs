//! What a sidecar is told for an outage, what it keeps over a restart, and the storm afterwards.

use std::{fs, os::unix::fs::PermissionsExt, thread, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    ApiServer, Controller, TOKEN,
    api_server::{Fault, OLD_TOKEN},
    await_handling,
    client::{connect, next_of},
    slice, start_sidecar,
};
use crate::harness::eventually;

#[test]
fn a_sidecar_that_restarts_with_no_controller_has_its_certificate_and_answers() {
    let controller = Controller::ready(&ApiServer::start([slice(
        "shop", "web", "10.0.0.1", 80, "http",
    )]));
    let folder = TempDir::new().unwrap();
    let state = format!("--state={}", folder.path().display());
    let flags = ["--pod-ips=10.0.0.1", "--mtls=strict", &state];
    let first = controller.sidecar(&flags);
    let address = controller.address;
    let ca = controller.ca();
    drop(controller);
    first.logged("lost the controller");
    drop(first);

    // A strict sidecar is ready only with a certificate.
    await_handling(&start_sidecar(address, &ca, &flags), "10.0.0.1:80", "http1");
    let file = folder.path().join("state.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for (text, cause) in [
        ("{\"version\": 2}", "reads only 1"),
        ("", "cannot read the saved state"),
    ] {
        fs::write(&file, text).unwrap();
        start_sidecar(address, &ca, &[&state]).logged(cause);
    }
}

#[test]
fn ranges_are_passed_on_only_while_they_cover_every_pod_and_service() {
    let pod = |ip: &str| json!({"kind": "Pod", "metadata": {"name": ip, "namespace": "shop"}, "status": {"podIP": ip}});
    let api = ApiServer::start([
        json!({"kind": "ServiceCIDR", "metadata": {"name": "a"}, "spec": {"cidrs": ["10.96.0.0/16"]}}),
        json!({
            "kind": "Node",
            "metadata": {"name": "node-1"},
            "spec": {"podCIDRs": ["10.244.1.0/24"]},
            "status": {"addresses": [{"address": "192.0.2.1"}]},
        }),
        json!({
            "kind": "Service",
            "metadata": {"name": "kubernetes", "namespace": "default"},
            "spec": {"clusterIP": "10.96.0.1", "ports": [{"port": 443}]},
        }),
        slice("default", "kubernetes", "192.0.2.9", 6443, "https"),
        pod("10.244.1.5"),
        pod("192.0.2.1"),
    ]);
    let controller = Controller::ready(&api);
    let mut socket = connect(&controller, TOKEN).unwrap();
    let mut await_ranges = |wanted: Value| loop {
        let network = next_of(&mut socket, "network").unwrap();
        assert_eq!(network["apiServer"], json!(["10.96.0.1", "192.0.2.9"]));
        if network["ranges"] == wanted {
            break;
        }
    };
    await_ranges(json!(["10.96.0.0/16", "10.244.0.0/16"]));
    api.apply(pod("172.16.0.1"));
    await_ranges(json!([]));
    controller
        .process
        .logged("set the chart's mesh.clusterRanges");
}

#[test]
fn a_storm_of_sidecars_with_slow_reviews_and_old_tokens_loses_no_zone() {
    let labels = json!({"topology.kubernetes.io/zone": "zone-b"});
    let api = ApiServer::start([
        json!({"kind": "Node", "metadata": {"name": "node-1", "labels": labels}}),
    ]);
    let controller = Controller::ready(&api);
    eventually("the watch", || {
        api.calls(|call| call.is_watch_of("nodes")).pop()
    });
    api.delay_reviews(Duration::from_millis(250));
    let mut refusals = 100;
    api.set_faults(move |call| {
        refusals -= i32::from(call.parent == "pods");
        (call.parent == "pods" && refusals > 0).then_some(Fault {
            status: 500,
            retry_after: None,
        })
    });
    thread::scope(|scope| {
        for token in [TOKEN, OLD_TOKEN].into_iter().cycle().take(500) {
            let controller = &controller;
            scope.spawn(move || {
                let mut socket = eventually("a session", || connect(controller, token));
                let mut welcome = next_of(&mut socket, "welcome").unwrap();
                if welcome["zone"].is_null() {
                    assert_eq!(token, OLD_TOKEN);
                    welcome = next_of(&mut socket, "welcome").unwrap();
                }
                assert_eq!([&welcome["node"], &welcome["zone"]], ["node-1", "zone-b"]);
            });
        }
    });
}
