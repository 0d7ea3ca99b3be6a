//! Filters, timeouts, retries and mirrors on h2c, and GRPCRoutes.

use h2::Reason;
use hyper::{HeaderMap, Request, Response};

use super::{Call, H2C, World, read_all, send, within};
use crate::{harness::slice, routes::route, web::service};

/// Two servers behind `web`, and one behind `other`, with these routes.
async fn routed(routes: String) -> World {
    World::with(3, 1000, |ports| {
        let slices = slice("web", ports[0], H2C)
            + &slice("web", ports[1], H2C)
            + &slice("other", ports[2], H2C);
        service("web", H2C, "") + &service("other", H2C, "") + &slices + &routes
    })
    .await
}

async fn ruled(rule: &str) -> World {
    routed(route("r", &format!("{{{rule}, backendRefs: [{{name: web, port: 80}}]}}"))).await
}

async fn next(world: &mut World) -> Call {
    within(world.calls.recv()).await.unwrap()
}

fn answer(call: &mut Call, status: u16) {
    call.respond.send_response(Response::builder().status(status).body(()).unwrap(), true).unwrap();
}

fn lines(fields: &HeaderMap) -> Vec<String> {
    fields.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect()
}

#[tokio::test]
async fn filters_change_only_what_they_name() {
    let edits =
        "{set: [{name: X-Set, value: new}], add: [{name: X-Add, value: two}], remove: [X-Gone]}";
    let mut world = ruled(&format!(
        "matches: [{{path: {{value: /old}}}}], filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {edits}}}, \
         {{type: ResponseHeaderModifier, responseHeaderModifier: {edits}}}, {{type: URLRewrite, urlRewrite: \
         {{hostname: inner, path: {{type: ReplacePrefixMatch, replacePrefixMatch: /new}}}}}}]"
    ))
    .await;
    let before = [("x-gone", "1"), ("a", "1"), ("x-set", "old"), ("z", "1")];
    let before = HeaderMap::from_iter(
        before.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
    );
    let after = ["a: 1", "x-set: new", "z: 1", "x-add: two"];
    let mut request = Request::get("http://web/old/x?q").body(()).unwrap();
    *request.headers_mut() = before.clone();
    let (response, _) = world.client.send_request(request, true).unwrap();
    let mut call = next(&mut world).await;
    assert_eq!(call.request.uri(), "http://inner/new/x?q");
    assert_eq!(lines(call.request.headers()), after);
    let mut reply = Response::new(());
    *reply.headers_mut() = before;
    call.respond.send_response(reply, true).unwrap();
    assert_eq!(lines(within(response).await.unwrap().headers()), after);
}

#[tokio::test]
async fn a_redirect_is_answered_by_the_proxy() {
    let mut world = routed(route(
        "r",
        "{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}",
    ))
    .await;
    let response = within(send(&mut world.client, "text/plain", true).0).await.unwrap();
    assert_eq!(response.status(), 302);
    assert_eq!(response.headers()["location"], "https://web/pkg.Service/Call");
}

#[tokio::test]
async fn a_timeout_is_504_or_deadline_exceeded_and_cancels_the_upstream() {
    let mut world = ruled("timeouts: {request: 400ms}").await;
    let (response, _, mut call) = world.call(true).await;
    assert_eq!(within(response).await.unwrap().headers()["grpc-status"], "4");
    let reset = within(std::future::poll_fn(|cx| call.respond.poll_reset(cx))).await;
    assert_eq!(reset.unwrap(), Reason::CANCEL);

    let (_sender, mut body) = world.download().await;
    read_all(&mut body).await.unwrap();
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "4");

    assert_eq!(within(send(&mut world.client, "text/plain", true).0).await.unwrap().status(), 504);
}

#[tokio::test]
async fn a_status_a_reset_and_a_slow_attempt_are_retried_elsewhere_with_the_whole_body() {
    let mut world =
        ruled("retry: {codes: [503], attempts: 3, backoff: 1ms}, timeouts: {backendRequest: 1s}")
            .await;
    let (response, mut upload) = send(&mut world.client, "text/plain", false);
    upload.send_data(vec![7; 100_000].into(), true).unwrap();
    let mut earlier = Vec::<Call>::new();
    for attempt in 0..4 {
        let mut call = next(&mut world).await;
        assert!(earlier.last().is_none_or(|last| last.port != call.port));
        assert_eq!(read_all(call.request.body_mut()).await.unwrap(), [7; 100_000]);
        match attempt {
            1 => call.respond.send_reset(Reason::INTERNAL_ERROR),
            2 => {}
            _ => answer(&mut call, 503),
        }
        earlier.push(call);
    }
    assert_eq!(within(response).await.unwrap().status(), 503);
    assert_eq!(world.proxy.metric("route_retries_total", r#"outcome="retried""#), 3.);
    assert_eq!(world.proxy.metric("route_retries_total", r#"outcome="no-attempt-left""#), 1.);
}

#[tokio::test]
async fn a_mirror_gets_the_body_and_the_trailers_and_is_not_waited_for() {
    let mut world = ruled(
        "filters: [{type: RequestMirror, requestMirror: {backendRef: {name: other, port: 80}}}]",
    )
    .await;
    let (response, mut upload, mut real) = world.call(false).await;
    upload.send_data("message".into(), false).unwrap();
    upload.send_trailers(HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())])).unwrap();
    let mut copy = next(&mut world).await;
    assert_eq!(copy.port, world.ports[2]);
    for call in [&mut real, &mut copy] {
        assert_eq!(read_all(call.request.body_mut()).await.unwrap(), b"message");
        assert_eq!(call.request.body_mut().trailers().await.unwrap().unwrap()["sum"], "7");
    }
    answer(&mut real, 200);
    assert_eq!(within(response).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_grpc_route_matches_by_service_and_method_and_replaces_an_http_route() {
    let rules = "{matches: [{method: {service: pkg.Service}}], backendRefs: [{name: web, port: 80}]}, \
                 {matches: [{method: {service: pkg.Service, method: Call}}], backendRefs: [{name: other, port: 80}]}";
    let mut world =
        routed(route("g", rules).replace("HTTPRoute", "GRPCRoute") + &route("a", "{}")).await;
    assert_eq!(world.call(true).await.2.port, world.ports[2]);
    let mut ask = |path: &str| {
        let request =
            Request::post(format!("http://web{path}")).header("content-type", "application/grpc");
        world.client.send_request(request.body(()).unwrap(), true).unwrap().0
    };
    let unknown = ask("/pkg.Other/Call");
    let _pending = ask("/pkg.Service/List");
    assert_eq!(within(unknown).await.unwrap().headers()["grpc-status"], "12");
    assert_ne!(next(&mut world).await.port, world.ports[2]);
}
