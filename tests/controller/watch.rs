//! What the watch makes of an API server that is busy, broken in part, or slow to grant a role.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use serde_json::json;
use tempfile::TempDir;

use super::{
    ApiServer, Controller,
    api_server::{Call, Fault},
    await_handling, await_ready, slice,
};
use crate::harness::{BINARY, Proxy, eventually};

const ROUTES: &str = "httproutes";
const SLICES: &str = "endpointslices";

fn start_proxy(api: &ApiServer) -> Proxy {
    let folder = TempDir::new().unwrap();
    let mut command = Command::new(BINARY);
    command.args(["run", "--kubernetes", "--admin=0"]);
    command
        .arg("--kubeconfig")
        .arg(api.write_kubeconfig(folder.path()));
    Proxy::spawn(command, folder, "admin listening")
}

/// Refuses the first call that is `chosen` with a 429.
fn throttle_once(api: &ApiServer, seconds: u32, chosen: fn(&Call) -> bool) {
    let mut fault = Some(Fault {
        status: 429,
        retry_after: Some(seconds),
    });
    api.set_faults(move |call| fault.take_if(|_| chosen(call)));
}

#[test]
fn a_throttled_page_is_asked_for_again_alone_and_no_sooner_than_told() {
    let slices =
        (0..500).map(|number| slice("shop", &format!("s{number}"), "10.0.0.1", 80, "http"));
    let api = ApiServer::start(slices);
    throttle_once(&api, 2, |call| {
        call.is_list_of(SLICES) && call.number("continue") == 400
    });
    let proxy = start_proxy(&api);
    await_ready(&proxy);
    let pages = api.calls(|call| call.is_list_of(SLICES));
    let starts: Vec<_> = pages.iter().map(|page| page.number("continue")).collect();
    assert_eq!(starts, [0, 200, 400, 400]);
    assert!(pages[3].at - pages[2].at >= Duration::from_secs(2));
    assert_eq!(proxy.json("/ports").len(), 500);
    proxy.logged("cannot list endpointslices: not now (status 429)");
}

#[test]
fn a_throttled_watch_waits_as_told_and_lists_nothing_again() {
    let api = ApiServer::start([]);
    throttle_once(&api, 2, |call| call.is_watch_of(SLICES));
    let proxy = start_proxy(&api);
    await_ready(&proxy);
    let told = Instant::now();
    api.fail_watches(
        SLICES,
        json!({"code": 429, "details": {"retryAfterSeconds": 2}}),
    );
    api.apply(slice("shop", "web", "10.0.0.1", 80, "http"));
    await_handling(&proxy, "web.shop:80", "http1");
    let watches = api.calls(|call| call.is_watch_of(SLICES));
    assert!(watches[1].at - watches[0].at >= Duration::from_secs(2));
    assert!(watches[2].at - told >= Duration::from_secs(2));
    assert_eq!(api.calls(|call| call.is_list_of(SLICES)).len(), 1);
}

#[test]
fn a_version_that_is_in_doubt_leads_to_a_new_list() {
    let api = ApiServer::start([]);
    let proxy = start_proxy(&api);
    await_ready(&proxy);
    for (lists, code) in (2..).zip([410, 500, 504]) {
        api.fail_watches(SLICES, json!({"code": code}));
        eventually("a watch", || {
            api.calls(|call| call.is_watch_of(SLICES))
                .get(lists - 1)
                .cloned()
        });
        assert_eq!(
            api.calls(|call| call.is_list_of(SLICES)).len(),
            lists,
            "{code}"
        );
    }
}

#[test]
fn failing_routes_hold_nothing_up_for_long_however_they_fail() {
    let faults = [(500, None), (503, Some(60)), (410, None), (401, None)];
    let proxies = faults.map(|(status, retry_after)| {
        let api = ApiServer::start([]);
        api.set_faults(move |call| {
            (call.leaf == ROUTES).then_some(Fault {
                status,
                retry_after,
            })
        });
        (start_proxy(&api), api)
    });
    for (proxy, _) in &proxies {
        await_ready(proxy);
        proxy.logged("going on without HTTPRoutes");
    }
    let (proxy, api) = &proxies[0];
    api.set_faults(|_| None);
    proxy.logged("watching httproutes again");
}

#[test]
fn a_brief_fault_at_the_start_does_not_leave_the_routes_out() {
    for (status, only_routes) in [(403, false), (500, false), (500, true)] {
        let api = ApiServer::start([]);
        let end = Instant::now() + Duration::from_millis(1500);
        api.set_faults(move |call| {
            let is_hit = call.at < end && (call.leaf == ROUTES || !only_routes);
            is_hit.then_some(Fault {
                status,
                retry_after: None,
            })
        });
        await_ready(&start_proxy(&api));
        assert_eq!(
            api.calls(|call| call.is_watch_of(ROUTES)).len(),
            1,
            "{status}"
        );
    }
}

#[test]
fn missing_or_forbidden_routes_are_done_without() {
    for status in [403, 404] {
        let api = ApiServer::start([]);
        api.set_faults(move |call| {
            (call.leaf == ROUTES).then_some(Fault {
                status,
                retry_after: None,
            })
        });
        let proxy = start_proxy(&api);
        await_ready(&proxy);
        assert!(
            proxy
                .logs(|line| line.to_string().contains("going on without"))
                .is_empty()
        );
    }
}

#[test]
fn a_denial_at_the_start_that_passes_ends_nothing() {
    let api = ApiServer::start([]);
    let fault = || Fault {
        status: 403,
        retry_after: None,
    };
    api.set_faults(move |call| (call.leaf == "services").then(fault));
    let controller = Controller::start(&api);
    let proxy = start_proxy(&api);
    eventually("more attempts", || {
        api.calls(|call| call.leaf == "services").get(5).cloned()
    });
    for process in [&controller.process, &proxy] {
        process.logged("no permission to list services");
        assert_eq!(process.get("/ready").0, 503);
    }
    api.set_faults(|_| None);
    await_ready(&controller.process);
    await_ready(&proxy);
}

#[test]
fn an_object_that_cannot_be_read_does_not_fail_its_list() {
    let mut odd = slice("shop", "odd", "not an address", 80, "http");
    odd["metadata"]["labels"] = json!(["no", "map"]);
    let api = ApiServer::start([odd, slice("shop", "web", "10.0.0.1", 80, "http")]);
    let proxy = start_proxy(&api);
    await_handling(&proxy, "web.shop:80", "http1");
    proxy.logged("skipped EndpointSlice shop/odd");
}
