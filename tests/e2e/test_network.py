"""What a strict pod sees of its clients, and which ports a tunnel needs on the network."""

import contextlib
import json
import time

import pytest
from load import busy_client
from support import IMAGE, INJECT, container, eventually, metric, pod, port, run, service

pytestmark = pytest.mark.on_node
GET = "GET / HTTP/1.0\r\n\r\n"
APP = container("peer", "serve", "http=8080", "echo=7", "echo=8", "echo=9")


@pytest.fixture
def strict(meshed):
    run("kubectl", "annotate", "namespace", meshed.name, "portwise.io/mtls=strict")
    return meshed


@contextlib.contextmanager
def network(*rules):
    """Rules on the node for what passes between pods, where a policy's enforcer has its own."""
    chain = f"chain between {{ type filter hook forward priority -10; {'; '.join(rules)}; }}"
    run("nft", "-f", "-", stdin=f"table inet test {{\n{chain}\n}}\n")
    try:
        yield
    finally:
        run("nft", "delete", "table", "inet", "test")


def to(addresses, rule):
    return f"ip daddr {addresses[0]} {rule}", f"ip6 daddr {addresses[1]} {rule}"


def start(namespace, **annotations):
    """Starts `client`, and a server of each name. It returns once the client knows them all.

    It calls port 9, so that no other port has a kept tunnel when a rule comes.
    """
    servers = [pod(name, APP, annotations=each) for name, each in annotations.items()]
    namespace.apply(pod("client", APP), *servers)
    namespace.ready("client", *annotations)
    for name in annotations:
        for address in namespace.ips(name):
            eventually(lambda address=address: say(namespace, address, 9) == "ruok")


def say(namespace, host, number, text="ruok", client="client"):
    return namespace.exec(client, "peer", "say", host, number, text)


def seen_client(namespace, host, number=8080):
    return json.loads(say(namespace, host, number, GET).split("\n\n")[1])["client"]


def fallbacks(namespace):
    return metric(namespace.admin("client", "/metrics"), "tunnel_fallbacks_total")


def test_a_tunnel_keeps_the_address_of_its_client(strict):
    start(
        strict,
        web={},
        skipping={"portwise.io/skip-inbound-cidrs": "0.0.0.0/0,::/0"},
        old={"portwise.io/source-address": "pod"},
    )
    own = strict.ips("client")
    for name, wanted in ("web", own), ("skipping", own), ("old", strict.ips("old")):
        assert [seen_client(strict, address) for address in strict.ips(name)] == wanted
        assert all(record["peerIdentity"] for record in strict.records(name))

    for app_protocol in "http", "tcp":
        ports = port("web", 80, app_protocol, targetPort=8080)
        strict.apply(service(f"self-{app_protocol}", ports, selector={"app": "client"}))
        name = f"self-{app_protocol}"
        eventually(lambda name=name: own[0] in say(strict, name, 80, GET))
        assert seen_client(strict, name, 80) == own[0]
    assert fallbacks(strict) == 0


@pytest.mark.parametrize("verdict", ["drop", "reject"])
def test_a_policy_for_one_port_allows_that_port_alone(strict, verdict):
    start(strict, web={})
    outside = {INJECT: "disabled"}
    strict.apply(pod("plain-client", APP, labels=outside), pod("plain-web", APP, labels=outside))
    strict.ready("plain-client", "plain-web")
    for client, server in ("plain-client", "plain-web"), ("client", "web"):
        addresses = strict.ips(server)
        with network(*to(addresses, f"ct state new tcp dport != 7 {verdict}")):
            for address in addresses:
                assert say(strict, address, 7, client=client) == "ruok"
            assert say(strict, addresses[0], 8, client=client) != "ruok"
    assert fallbacks(strict) == 0


def test_a_new_policy_stops_even_a_busy_client_within_two_seconds(strict):
    start(strict, web={})
    address = strict.ips("web")[0]
    denial = network(f"ip daddr {address} ct state new reject")
    with busy_client(strict, "client", address, 7) as last_success, denial:
        in_force = time.time()
        assert last_success() - in_force <= 2
    assert metric(strict.admin("client", "/metrics"), "tunnel_connects_total", via="reuse") > 0


def test_the_mesh_port_serves_where_the_application_port_cannot(strict):
    is_open = {"portwise.io/mesh-port": "open"}
    closed = {"portwise.io/mesh-port": "closed"}
    start(strict, cleared={}, dropped=is_open, rejected=is_open, usual={}, closed=closed)
    for name, rule in (
        ("cleared", "tcp urgptr set 0"),
        ("dropped", "ct state new tcp dport != 4144 drop"),
        ("rejected", "ct state new tcp dport != 4144 reject"),
    ):
        before, addresses = fallbacks(strict), strict.ips(name)
        with network(*to(addresses, rule)):
            assert [seen_client(strict, address) for address in addresses] == strict.ips("client")
        assert fallbacks(strict) == before + 2
        # Nothing has reached it as plaintext.
        assert all(record["peerIdentity"] for record in strict.records(name))

    for name in "usual", "closed":
        addresses = strict.ips(name)
        assert say(strict, addresses[0], 8) == "ruok"
        with network(*to(addresses, "ct state new tcp dport != 4144 reject")):
            assert [say(strict, address, 7) for address in addresses] == ["reset", "reset"]


def test_a_pods_own_nat_rule_leads_nobody_around_the_sidecar(strict):
    rule = "chain c { type nat hook prerouting priority -100; tcp dport 7 redirect to :8080; }"
    mapper = {
        "name": "mapper",
        "image": IMAGE,
        "command": ["nft", f"table inet own {{ {rule}; }}"],
        "securityContext": {"runAsUser": 0, "capabilities": {"add": ["NET_ADMIN"]}},
    }
    created = strict.apply(pod("own-rule", APP, initContainers=[mapper]))
    assert "to=8080" in created.stderr
    strict.apply(pod("stranger", APP, labels={INJECT: "disabled"}))
    start(strict, annotated={"portwise.io/ports": "7,to=8080"})
    strict.ready("own-rule", "stranger")
    for address in strict.ips("own-rule"):
        eventually(lambda address=address: say(strict, address, 7) == "ruok")
        assert say(strict, address, 7, GET, client="stranger") == "reset"
    assert "200 OK" in say(strict, strict.ips("annotated")[0], 7, GET)


def test_a_tunnel_that_comes_to_one_port_cannot_name_another(strict):
    start(strict, web={})
    address = strict.ips("web")[0]
    rule = f"ip daddr {address} tcp dport 7 dnat ip to {address}:8"
    table = f"table inet test {{\nchain c {{ type nat hook prerouting priority -110; {rule}; }}\n}}"
    run("nft", "-f", "-", stdin=table + "\n")
    try:
        assert say(strict, address, 7) == "reset"
    finally:
        run("nft", "delete", "table", "inet", "test")
    assert strict.records("web")[-1]["closeCause"] == "not-local"
    log = strict.kubectl("logs", "web", "-c", "portwise-proxy").stdout
    assert "a tunnel that has come to port 8 names port 7" in log
