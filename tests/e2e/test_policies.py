"""NetworkPolicies before and after injection, with kube-router to enforce them.

This release of it cannot load its IPv6 rules, so only `test_network.py` has that family.
"""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from chart import NAME
from load import busy_client
from support import INJECT, ROOT, container, eventually, metric, pod, port, run, service
from test_network import network

pytestmark = [pytest.mark.on_node, pytest.mark.slow]
PODS = "front", "api", "db"
ECHO, OTHER, WEB = 7, 8, 8080
GET = "GET / HTTP/1.0\r\n\r\n"
ALLOWED = {("front", "api", WEB), ("api", "db", ECHO), ("api", "front", OTHER)}


@pytest.fixture
def enforcer(tmp_path):
    before = run("iptables-save", "-t", "filter").stdout
    flags = [
        "--run-router=false",
        "--run-service-proxy=false",
        "--enable-cni=false",
        "--hostname-override=node",
        "--service-cluster-ip-range=10.96.0.0/16",
        f"--kubeconfig={os.environ['KUBECONFIG']}",
    ]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen([os.environ["KUBE_ROUTER"], *flags], stdout=log, stderr=log)
    yield
    process.kill()
    process.wait()
    print((tmp_path / "log").read_text()[-3000:])
    run("iptables-restore", stdin=before)
    run("ipset", "destroy", check=False)


def policy(name, app=None, **rules):
    spec = {"podSelector": selector(app), "policyTypes": [key.title() for key in rules], **rules}
    metadata = {"name": name}
    kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    return {**kind, "metadata": metadata, "spec": spec}


def selector(app):
    return {"matchLabels": {"app": app}} if app else {}


def rule(direction, app, number):
    return [{direction: [{"podSelector": selector(app)}], "ports": [{"port": number}]}]


def allow(client, server, number):
    name = f"{client}-{server}-{number}"
    return [
        policy(f"{name}-out", client, egress=rule("to", server, number)),
        policy(f"{name}-in", server, ingress=rule("from", client, number)),
    ]


def deny_by_default(chart, namespace):
    dns = [{"ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]}]
    namespace.apply(policy("deny", ingress=[], egress=[]), policy("dns", egress=dns))
    values = f"networkPolicy.enabled=true,networkPolicy.egressNamespaces={{{namespace.name}}}"
    only = "--show-only=templates/networkpolicy.yaml"
    rendered = chart.helm("template", NAME, ROOT / "config/helm/portwise", only, "--set", values)
    run("kubectl", "apply", "-f", "-", stdin=rendered.stdout)


@pytest.fixture
def guarded(chart, meshed, enforcer):
    run("kubectl", "annotate", "namespace", meshed.name, "portwise.io/mtls=strict")
    deny_by_default(chart, meshed)
    ports = port("echo", ECHO, "tcp"), port("other", OTHER), port("web", WEB, "http")
    meshed.apply(*(service(name, *ports, selector={"app": name}) for name in PODS))
    yield meshed
    chart.system.kubectl("delete", "networkpolicy", NAME)


def start(namespace, injection, annotations=None):
    app = container("peer", "serve", f"echo={ECHO}", f"echo={OTHER}", f"http={WEB}")
    namespace.kubectl("delete", "pods", "--all")
    for name in PODS:
        labels = {"app": name, INJECT: injection}
        namespace.apply(pod(name, app, labels=labels, annotations=annotations))
    namespace.ready(*PODS)


def working_calls(namespace):
    """Calls each port of each other pod: by its Service, and at its address."""
    hosts = {name: [name, namespace.ips(name)[0]] for name in PODS}
    calls = [
        (client, server, number, way)
        for client in PODS
        for server in PODS
        for number in (ECHO, OTHER, WEB)
        for way in range(2)
        if client != server
    ]

    def works(call):
        client, server, number, way = call
        answer = namespace.exec(client, "peer", "say", hosts[server][way], number, GET)
        return "200 OK" in answer if number == WEB else answer.startswith("GET")

    with ThreadPoolExecutor(9) as pool:
        return {call for call, ok in zip(calls, pool.map(works, calls), strict=True) if ok}


def by_every_way(calls):
    return {(*call, way) for call in calls for way in range(2)}


def assert_table(namespace, wanted):
    def matches():
        assert working_calls(namespace) == by_every_way(wanted)
        return True

    eventually(matches)


def test_the_same_calls_are_allowed_before_and_after_injection(guarded):
    guarded.apply(*(each for call in ALLOWED for each in allow(*call)))
    for injection in "disabled", "enabled":
        start(guarded, injection)
        assert_table(guarded, ALLOWED)
    for name in PODS:
        inbound = [record for record in guarded.records(name) if record["direction"] == "inbound"]
        assert inbound[-1]["peerIdentity"]
        assert metric(guarded.admin(name, "/metrics"), "tunnel_fallbacks_total") == 0


def test_a_policy_for_the_mesh_port_alone_allows_every_port_only_if_that_is_open(guarded):
    guarded.apply(*allow("front", "db", 4144), *allow("api", "db", ECHO))
    start(guarded, "enabled")
    assert_table(guarded, {("api", "db", ECHO)})
    start(guarded, "enabled", annotations={"portwise.io/mesh-port": "open"})
    every_port = {("front", "db", number) for number in (ECHO, OTHER, WEB)}
    assert_table(guarded, {("api", "db", ECHO), *every_port})


@pytest.mark.parametrize("rules", [[], ["tcp urgptr set 0"]], ids=["marked", "marks-cleared"])
def test_a_range_that_covers_the_mesh_port_opens_no_port_outside_it(guarded, rules):
    all_but_echo = [{"port": OTHER, "endPort": 65535}]
    ingress = [{"from": [{"podSelector": selector("front")}], "ports": all_but_echo}]
    guarded.apply(policy("out", "front", egress=[{}]), policy("in", "db", ingress=ingress))
    with network("counter", *rules):
        for injection in "disabled", "enabled":
            start(guarded, injection)
            assert_table(guarded, {("front", "db", OTHER), ("front", "db", WEB)})
    assert bool(metric(guarded.admin("front", "/metrics"), "tunnel_fallbacks_total")) == bool(rules)


def test_a_new_policy_stops_a_busy_client_within_two_seconds_of_a_plain_one(guarded):
    guarded.apply(policy("out", egress=[{}]), policy("in", ingress=[{}]))
    start(guarded, "enabled")
    app = container("peer", "serve", f"echo={ECHO}")
    for name in "plain-front", "plain-db":
        guarded.apply(pod(name, app, labels={"app": name, INJECT: "disabled"}))
    guarded.ready("plain-front", "plain-db")
    db, plain_db = (guarded.ips(name)[0] for name in ("db", "plain-db"))
    for client, host in ("front", db), ("plain-front", plain_db):
        say = "peer", "say", host, ECHO, "ruok"
        eventually(lambda client=client, say=say: guarded.exec(client, *say) == "ruok")
    with (
        busy_client(guarded, "front", db, ECHO) as meshed,
        busy_client(guarded, "plain-front", plain_db, ECHO) as control,
    ):
        guarded.kubectl("delete", "networkpolicy", "in")
        lag = meshed() - control()
    print(f"the meshed client has got through for {lag:.2f} s longer")
    assert lag <= 2
    assert metric(guarded.admin("front", "/metrics"), "tunnel_connects_total", via="reuse") > 0
