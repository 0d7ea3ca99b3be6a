//! The CAs, through emptied Secrets and rotations.

use serde_json::{Value, json};

use super::{
    ApiServer, Controller, KEYRING, MESH_SECRET, SERVING_SECRET, TOKEN,
    api_server::Fault,
    await_ready,
    client::{connect, next_of, send},
};

const CHART_SECRETS: [&str; 2] = [SERVING_SECRET, MESH_SECRET];

fn injected_pod(name: &str, ip: &str) -> Value {
    let proxy = json!({"name": "portwise-proxy", "args": ["--mtls=strict"]});
    let metadata =
        json!({"name": name, "namespace": "shop", "creationTimestamp": "2026-02-01T00:00:00Z"});
    json!({"kind": "Pod", "metadata": metadata, "spec": {"initContainers": [proxy]}, "status": {"podIP": ip}})
}

fn keys(api: &ApiServer) -> [String; 2] {
    CHART_SECRETS.map(|name| api.secret(name, "ca.key"))
}

fn ask_for_new_ca(api: &ApiServer, secret: &str) {
    api.empty_secret(
        secret,
        json!({"annotations": {"portwise.io/new-ca": "true"}}),
    );
}

#[test]
fn any_secret_that_is_emptied_gets_the_same_cas_back() {
    let api = ApiServer::start([]);
    drop(Controller::ready(&api));
    let before = keys(&api);
    for emptied in [&CHART_SECRETS[..], &[KEYRING]] {
        for name in emptied {
            api.empty_secret(name, json!({}));
        }
        drop(Controller::ready(&api));
        assert!(keys(&api) == before && api.is_filled(KEYRING));
    }
}

#[test]
fn cas_that_are_lost_under_running_pods_are_replaced_only_on_request() {
    let api = ApiServer::start([injected_pod("web-0", "10.0.0.1")]);
    for name in CHART_SECRETS {
        api.empty_secret(name, json!({"creationTimestamp": "2026-01-01T00:00:00Z"}));
    }
    let controller = Controller::start(&api);
    controller
        .process
        .logged("it has been emptied, and pod shop/web-0 trusts the CA");
    assert!(!CHART_SECRETS.iter().any(|name| api.is_filled(name)));
    assert_eq!(controller.process.get("/ready").0, 503);
    for name in CHART_SECRETS {
        ask_for_new_ca(&api, name);
    }
    await_ready(&controller.process);
}

#[test]
fn a_rotation_awaits_a_pod_until_its_sidecar_acknowledges_the_new_root() {
    let api = ApiServer::start([]);
    let controller = Controller::ready(&api);
    api.apply(injected_pod("web-0", "10.0.0.1"));
    let count_roots = |trust: &Value| trust["mesh"].as_str().unwrap().matches("BEGIN").count();
    let awaited = || {
        controller
            .process
            .metric("controller_rotation_awaited_pods", "mesh")
    };
    let mut socket = connect(&controller, TOKEN).unwrap();
    let first = next_of(&mut socket, "trust").unwrap();
    assert_eq!(count_roots(&first), 1);

    ask_for_new_ca(&api, MESH_SECRET);
    let second = next_of(&mut socket, "trust").unwrap();
    assert_eq!(count_roots(&second), 2);
    send(
        &mut socket,
        &json!({"type": "trusted", "serial": first["serial"]}),
    );
    assert_eq!(awaited(), 1.);

    send(
        &mut socket,
        &json!({"type": "trusted", "serial": second["serial"]}),
    );
    for _ in 0..3 {
        next_of(&mut socket, "heartbeat").unwrap();
    }
    assert_eq!(awaited(), 0.);
}

#[test]
fn a_pod_that_cannot_be_given_the_controller_s_next_root_is_named() {
    let api = ApiServer::start([]);
    let controller = Controller::ready(&api);
    let foreign = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    for (name, ca) in [
        ("pending", controller.ca()),
        ("locked", controller.ca()),
        ("foreign", foreign),
    ] {
        let mut pod = injected_pod(name, "");
        pod["metadata"]["annotations"] = json!({"portwise.io/controller-ca": ca});
        api.apply(pod);
    }
    api.set_faults(|call| {
        (call.leaf == "locked").then_some(Fault {
            status: 403,
            retry_after: None,
        })
    });
    ask_for_new_ca(&api, SERVING_SECRET);
    // The pods' turn comes once every replica injects the new root.
    std::thread::sleep(std::time::Duration::from_secs(20));
    controller
        .process
        .logged("1 pods do not trust it yet. Recreate them by then: shop/locked");
    let mut patched: Vec<_> = api
        .calls(|call| call.method == "PATCH")
        .into_iter()
        .map(|call| call.leaf)
        .collect();
    patched.sort();
    assert_eq!(patched, ["locked", "pending"]);
}
