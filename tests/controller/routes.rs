//! Which routes the controller sends a sidecar.

use serde_json::{Value, json};

use super::{
    Controller, TOKEN,
    client::{connect, next_of, receive, send},
};

const WEB: &str = "10.96.0.1";

fn service(name: &str, ip: &str) -> Value {
    let spec = json!({"clusterIP": ip, "ports": [{"port": 80, "appProtocol": "http"}]});
    json!({"kind": "Service", "metadata": {"name": name, "namespace": "store"}, "spec": spec})
}

fn route(namespace: &str, name: &str, rules: Value) -> Value {
    let parent = json!({"group": "", "kind": "Service", "name": "web", "namespace": "store"});
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1",
        "kind": "HTTPRoute",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"parentRefs": [parent], "rules": rules},
    })
}

fn world() -> Vec<Value> {
    let canary = json!([{"name": "canary", "port": 80}]);
    let mirror = json!({"type": "RequestMirror", "requestMirror": {"backendRef": {"name": "web", "port": 80}}});
    let rewrite = json!({"type": "URLRewrite", "urlRewrite": {"hostname": "inner"}});
    let rules = json!([
        {"backendRefs": canary, "timeouts": {"request": "2s"}, "retry": {"attempts": 1}, "filters": [mirror]},
        {"matches": [{"path": {"value": "/admin"}}], "backendRefs": canary, "filters": [rewrite]},
    ]);
    vec![
        service("web", WEB),
        service("canary", "10.96.0.2"),
        route("store", "producer", rules),
    ]
}

#[test]
fn a_consumer_route_reaches_only_the_sidecars_of_its_namespace() {
    let rules = json!([{"backendRefs": [{"name": "web", "namespace": "store", "port": 80}]}]);
    let controller = Controller::beside(world().into_iter().chain([route(
        "other",
        "foreign",
        rules.clone(),
    )]));
    let mut socket = connect(&controller, TOKEN).unwrap();
    send(&mut socket, &json!({"type": "subscribe", "address": WEB}));
    let namespace = receive(&mut socket).unwrap()["namespace"].take();
    let view = next_of(&mut socket, "view").unwrap().to_string();
    assert!(
        view.contains("producer") && view.contains("inner") && !view.contains("foreign"),
        "{view}"
    );

    controller
        .api
        .apply(route(namespace.as_str().unwrap(), "consumer", rules));
    let view = next_of(&mut socket, "view").unwrap().to_string();
    assert!(
        view.contains("consumer") && !view.contains("foreign"),
        "{view}"
    );
}
