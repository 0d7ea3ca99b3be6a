//! Filters, timeouts, retries and mirrors on h2c, and GRPCRoutes.

use h2::Reason;
use hyper::{HeaderMap, Request, Response};

use super::{
    Call, H2C, World,
    raw::{self, Frame, Raw},
    read_all, send, within,
};
use crate::{
    harness::{backend, slice},
    routes::{route, start},
    web::service,
};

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
    routed(route(
        "r",
        &format!("{{{rule}, backendRefs: [{{name: web, port: 80}}]}}"),
    ))
    .await
}

async fn next(world: &mut World) -> Call {
    within(world.calls.recv()).await.unwrap()
}

fn answer(call: &mut Call, status: u16) {
    call.respond
        .send_response(Response::builder().status(status).body(()).unwrap(), true)
        .unwrap();
}

fn lines(fields: &HeaderMap) -> Vec<String> {
    fields
        .iter()
        .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
        .collect()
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
    let response = within(send(&mut world.client, "text/plain", true).0)
        .await
        .unwrap();
    assert_eq!(response.status(), 302);
    assert_eq!(
        response.headers()["location"],
        "https://web/pkg.Service/Call"
    );
}

#[tokio::test]
async fn a_timeout_is_504_or_deadline_exceeded_and_cancels_the_upstream() {
    let mut world = ruled("timeouts: {request: 400ms}").await;
    let (response, _, mut call) = world.call(true).await;
    assert_eq!(
        within(response).await.unwrap().headers()["grpc-status"],
        "4"
    );
    let reset = within(std::future::poll_fn(|cx| call.respond.poll_reset(cx))).await;
    assert_eq!(reset.unwrap(), Reason::CANCEL);

    let (_sender, mut body) = world.download().await;
    read_all(&mut body).await.unwrap();
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "4");

    assert_eq!(
        within(send(&mut world.client, "text/plain", true).0)
            .await
            .unwrap()
            .status(),
        504
    );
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
        assert_eq!(
            read_all(call.request.body_mut()).await.unwrap(),
            [7; 100_000]
        );
        match attempt {
            1 => call.respond.send_reset(Reason::INTERNAL_ERROR),
            2 => {}
            _ => answer(&mut call, 503),
        }
        earlier.push(call);
    }
    assert_eq!(within(response).await.unwrap().status(), 503);
    assert_eq!(
        world
            .proxy
            .metric("route_retries_total", r#"outcome="retried""#),
        3.
    );
    assert_eq!(
        world
            .proxy
            .metric("route_retries_total", r#"outcome="no-attempt-left""#),
        1.
    );
}

#[tokio::test]
async fn a_mirror_gets_the_body_and_the_trailers_and_is_not_waited_for() {
    let mut world = ruled(
        "filters: [{type: RequestMirror, requestMirror: {backendRef: {name: other, port: 80}}}]",
    )
    .await;
    let (response, mut upload, mut real) = world.call(false).await;
    upload.send_data("message".into(), false).unwrap();
    upload
        .send_trailers(HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())]))
        .unwrap();
    let mut copy = next(&mut world).await;
    assert_eq!(copy.port, world.ports[2]);
    for call in [&mut real, &mut copy] {
        assert_eq!(read_all(call.request.body_mut()).await.unwrap(), b"message");
        assert_eq!(
            call.request.body_mut().trailers().await.unwrap().unwrap()["sum"],
            "7"
        );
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
        world
            .client
            .send_request(request.body(()).unwrap(), true)
            .unwrap()
            .0
    };
    let unknown = ask("/pkg.Other/Call");
    let _pending = ask("/pkg.Service/List");
    assert_eq!(
        within(unknown).await.unwrap().headers()["grpc-status"],
        "12"
    );
    assert_ne!(next(&mut world).await.port, world.ports[2]);
}

fn grpc_status(code: u8) -> HeaderMap {
    HeaderMap::from_iter([("grpc-status".parse().unwrap(), u16::from(code).into())])
}

#[tokio::test]
async fn unavailable_is_retried_with_503_until_a_message_has_come() {
    let mut world = ruled("retry: {codes: [503], attempts: 5, backoff: 1ms}").await;
    let (response, _, mut in_head) = world.call(true).await;
    let mut trailers_only = Response::new(());
    *trailers_only.headers_mut() = grpc_status(14);
    in_head.respond.send_response(trailers_only, true).unwrap();

    let mut in_trailers = next(&mut world).await;
    let mut stream = in_trailers
        .respond
        .send_response(Response::new(()), false)
        .unwrap();
    stream.send_trailers(grpc_status(14)).unwrap();

    let mut after_message = next(&mut world).await;
    let mut stream = after_message
        .respond
        .send_response(Response::new(()), false)
        .unwrap();
    stream.send_data("message".into(), false).unwrap();
    stream.send_trailers(grpc_status(14)).unwrap();
    let mut body = within(response).await.unwrap().into_body();
    assert_eq!(read_all(&mut body).await.unwrap(), b"message");
    assert_eq!(body.trailers().await.unwrap(), Some(grpc_status(14)));
    assert_eq!(world.proxy.metric("route_retries_total", ""), 2.);
}

#[tokio::test]
async fn under_retries_a_head_with_no_message_still_arrives_and_so_do_other_statuses() {
    let mut world = ruled("retry: {codes: [503]}").await;
    let (mut sender, mut silent) = world.download().await;
    sender.send_trailers(grpc_status(14)).unwrap();
    assert_eq!(
        within(silent.trailers()).await.unwrap(),
        Some(grpc_status(14))
    );

    let (response, _, mut call) = world.call(true).await;
    let mut stream = call
        .respond
        .send_response(Response::new(()), false)
        .unwrap();
    stream.send_trailers(grpc_status(5)).unwrap();
    let mut body = within(response).await.unwrap().into_body();
    assert_eq!(read_all(&mut body).await.unwrap(), b"");
    assert_eq!(body.trailers().await.unwrap(), Some(grpc_status(5)));
    assert!(world.calls.is_empty());
}

#[tokio::test]
async fn an_error_of_the_proxy_s_own_has_the_cors_fields() {
    let cors = "filters: [{type: CORS, cors: {allowOrigins: ['*']}}]";
    let mut world = ruled(&format!("{cors}, timeouts: {{request: 100ms}}")).await;
    for (content_type, status) in [("text/plain", 504), ("application/grpc", 200)] {
        let request = Request::post("http://web/").header("origin", "https://app.test");
        let request = request
            .header("content-type", content_type)
            .body(())
            .unwrap();
        let response = within(world.client.send_request(request, true).unwrap().0)
            .await
            .unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(
            response.headers()["access-control-allow-origin"],
            "https://app.test"
        );
    }
}

#[test]
fn a_mirror_s_server_may_not_push_and_its_header_lists_are_limited() {
    let (listener, address) = backend();
    let (_real, real) = backend();
    let mirror = "{type: RequestMirror, requestMirror: {backendRef: {name: other, port: 80}}}";
    let rule = format!("{{filters: [{mirror}], backendRefs: [{{name: web, port: 80}}]}}");
    let services = service("web", H2C, "") + &service("other", H2C, "");
    let slices = slice("web", real.port(), H2C) + &slice("other", address.port(), H2C);
    let proxy = start(&(services + &slices + &route("r", &rule)));
    let mut client = Raw::client(&proxy, &[]);
    client.send_headers(1, raw::END_STREAM, raw::GET);
    let settings = Raw::server(&listener, &[]).next().unwrap();
    let settings: Vec<_> = settings.payload.chunks(6).collect();
    let no_push = &[0, 2, 0, 0, 0, 0][..];
    let head_size = &[0, 6, 0, 4, 0, 0][..];
    assert!(
        settings.contains(&no_push) && settings.contains(&head_size),
        "{settings:?}"
    );
}

#[test]
fn a_route_dials_nothing_before_a_request_and_the_client_still_learns_of_its_server() {
    let (listener, address) = backend();
    let rule = "{backendRefs: [{name: web, port: 80}]}";
    let slice = slice("web", address.port(), H2C);
    let proxy = start(&(service("web", H2C, "") + &slice + &route("r", rule)));
    let has_setting = |frames: &[Frame], setting: [u8; 6]| {
        let all = frames.iter().filter(|frame| frame.kind == raw::SETTINGS);
        all.flat_map(|frame| frame.payload.chunks(6))
            .any(|own| own == setting)
    };
    let extended_connect = [0, 8, 0, 0, 0, 1];
    let mut client = Raw::client(&proxy, &[]);
    assert!(has_setting(&client.sync(), extended_connect));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    listener.set_nonblocking(false).unwrap();

    client.send_headers(1, raw::END_STREAM, raw::GET);
    let mut server = Raw::server(&listener, &[]);
    server.expect(raw::HEADERS);
    assert!(!has_setting(
        &Raw::client(&proxy, &[]).sync(),
        extended_connect
    ));
}

#[test]
fn a_call_that_is_reset_after_its_head_is_not_retried_though_the_head_was_held() {
    let (listener, address) = backend();
    let rule = "{retry: {codes: [503], backoff: 1ms}, backendRefs: [{name: web, port: 80}]}";
    let slice = slice("web", address.port(), H2C);
    let proxy = start(&(service("web", H2C, "") + &slice + &route("r", rule)));
    let mut client = Raw::client(&proxy, &[]);
    let grpc = raw::field(0, "content-type", b"application/grpc");
    client.send_headers(1, raw::END_STREAM, &[raw::GET, &grpc].concat());
    let mut server = Raw::server(&listener, &[]);
    server.expect(raw::HEADERS);
    server.send_headers(1, 0, raw::OK);
    server.send(raw::RST_STREAM, 0, 1, &2_u32.to_be_bytes());
    let mut frames = std::iter::from_fn(|| client.next());
    assert!(frames.any(|frame| frame.kind == raw::RST_STREAM));
    assert_eq!(proxy.metric("route_retries_total", ""), 0.);
}

#[test]
fn a_blocked_path_is_caught_in_the_forms_that_only_http2_can_carry() {
    let (_listener, address) = backend();
    let rules = "{matches: [{path: {value: /admin}}]}, {backendRefs: [{name: web, port: 80}]}";
    let slice = slice("web", address.port(), H2C);
    let proxy = start(&(service("web", H2C, "") + &slice + &route("r", rules)));
    let mut client = Raw::client(&proxy, &[]);
    let paths = [
        "/admin",
        "http://a/admin",
        "admin/x",
        " /admin",
        "/admin HTTP/1.1",
    ];
    for (stream, path) in (1..).step_by(2).zip(paths) {
        let head = [&b"\x82\x86"[..], &raw::field(0, ":path", path.as_bytes())].concat();
        client.send_headers(stream, raw::END_STREAM, &head);
        assert_eq!(
            client.expect(raw::HEADERS).payload[0],
            0x8e,
            "a 500 for {path}"
        );
        client.body();
    }
}
