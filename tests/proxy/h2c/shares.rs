//! How streams are shared among endpoints.

use std::time::Duration;

use hyper::Response;
use tokio::{io::copy_bidirectional, net::TcpStream, time::sleep};

use super::{Call, H2C, World, dial, listen, send, within};
use crate::harness::{Proxy, slice};

/// Opens `count` streams at once, and leaves them open.
async fn burst(world: &mut World, count: usize) -> (Vec<Call>, impl Sized + use<>) {
    let streams: Vec<_> = (0..count)
        .map(|_| send(&mut world.client, "application/grpc", true))
        .collect();
    let mut calls = Vec::new();
    for _ in 0..count {
        calls.push(within(world.calls.recv()).await.unwrap());
    }
    (calls, streams)
}

fn shares(world: &World, ports: impl Iterator<Item = u16> + Clone) -> Vec<usize> {
    world
        .ports
        .iter()
        .map(|own| ports.clone().filter(|port| port == own).count())
        .collect()
}

/// A port that leads to `port`, once each connection has waited for `delay`.
async fn delayed(port: u16, delay: Duration) -> u16 {
    let (listener, own) = listen().await;
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            tokio::spawn(async move {
                sleep(delay).await;
                let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                let _ = copy_bidirectional(&mut near, &mut far).await;
            });
        }
    });
    own
}

#[tokio::test]
async fn a_burst_on_a_new_connection_is_shared_evenly_also_where_dials_are_slow() {
    let mut world = World::start(3).await;
    let mut slices = String::new();
    for (port, millis) in world.ports.iter().zip([700, 750, 800]) {
        slices += &slice(
            "web",
            delayed(*port, Duration::from_millis(millis)).await,
            H2C,
        );
    }
    let proxy = Proxy::with_manifest(&slices, &["web:web"], "");
    world.client = dial(&proxy).await;
    let (calls, _streams) = burst(&mut world, 90).await;
    let counts = shares(&world, calls.iter().map(|call| call.port));
    assert!(
        counts.iter().all(|count| count.abs_diff(30) <= 3),
        "{counts:?}"
    );
}

#[tokio::test]
async fn idle_streams_do_not_count_against_their_endpoint_with_a_head_or_without() {
    for has_head in [true, false] {
        let mut world = World::start(2).await;
        let slices = [0, 1].map(|index| slice("web", world.ports[index], H2C));
        world.proxy.rewrite(&slices[0]);
        let (mut calls, _streams) = burst(&mut world, 100).await;
        let mut downloads = Vec::new();
        if has_head {
            for call in &mut calls {
                downloads.push(
                    call.respond
                        .send_response(Response::new(()), false)
                        .unwrap(),
                );
            }
        }
        sleep(Duration::from_millis(500)).await;
        // Until the streams' latency is forgotten, it may count.
        world.exchanges(20).await;
        world.proxy.rewrite(&slices.concat());
        let exchanges = world.exchanges(300).await;
        let counts = shares(&world, exchanges.iter().map(|(port, _)| *port));
        assert!(counts[0] > 90, "{counts:?}");
    }
}

#[tokio::test]
async fn a_cold_endpoint_gets_no_more_than_its_turns_and_less_while_it_keeps_requests_waiting() {
    let mut world = World::start(2).await;
    let slices = [0, 1].map(|index| slice("web", world.ports[index], H2C));
    world.proxy.rewrite(&slices[0]);
    world.exchanges(20).await;
    let _earlier = burst(&mut world, 40).await;
    world.proxy.rewrite(&slices.concat());
    let (first, _streams) = burst(&mut world, 40).await;
    sleep(Duration::from_millis(200)).await;
    let (later, _streams) = burst(&mut world, 40).await;
    let [first, later] =
        [&first, &later].map(|calls| shares(&world, calls.iter().map(|call| call.port))[1]);
    assert!(
        first <= 26 && first + later <= 32,
        "{first} and {later} of 40"
    );
}
