"""Requests on connections that stay open, through a rolling update and a canary's steps."""

import json
import os
import subprocess
import time
from collections import Counter

import prometheus
import pytest
from support import HERE, PORTWISE, container, eventually, pod, port, run, service

CRD = os.environ.get("HTTPROUTE_CRD", HERE / "httproute-crd.yaml")
KINDS = {"http": 80, "grpc": 50051}


class Connection:
    def __init__(self, stack, namespace, kind, host, client="client"):
        command = ["kubectl", "-n", namespace.name, "exec", "-i", client, "-c", "app", "--"]
        command += ["peer", "keep", kind, f"{host}:{KINDS[kind]}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = stack.enter_context(subprocess.Popen(command, text=True, bufsize=1, **pipes))

    def tell(self, line):
        print(line, file=self.process.stdin)

    def tally(self, line):
        self.tell(line)
        return Counter(json.loads(self.process.stdout.readline()))


def deployment(name, replicas):
    probe = {"tcpSocket": {"port": 50051}, "periodSeconds": 1}
    app = container("peer", "serve", "http=8080", "grpc=50051", readinessProbe=probe)
    # It ignores SIGTERM, and so serves on for as long as a preStop sleep would have it.
    template = pod(name, app, terminationGracePeriodSeconds=3)
    template = {"metadata": {"labels": {"app": name}}, "spec": template["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    spec["strategy"] = {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def front(name, app, http="http", grpc=None):
    ports = port("http", 80, http, targetPort=8080), port("grpc", 50051, grpc)
    return service(name, *ports, selector={"app": app})


def test_one_connection_uses_every_pod_and_a_rolling_update_fails_no_request(meshed, stack):
    client = pod("client", container("sleep", "600"))
    meshed.apply(deployment("web", 3), front("web", "web", grpc="kubernetes.io/h2c"), client)
    meshed.rolled_out("deployment/web")
    meshed.ready("client")
    old = set(meshed.names("app=web"))
    connections = [Connection(stack, meshed, kind, "web") for kind in KINDS]
    for it in connections:
        eventually(lambda it=it: set(it.tally(60)) == old)
        tally = it.tally(300)
        assert set(tally) == old and min(tally.values()) > 30, tally
        it.tell("go")
    meshed.kubectl("rollout", "restart", "deployment/web")
    meshed.rolled_out("deployment/web")
    meshed.kubectl("wait", "--for=delete", "--timeout=60s", *(f"pod/{name}" for name in old))
    new = set(meshed.names("app=web"))
    for it in connections:
        tally = it.tally("stop")
        print(tally)
        assert set(tally) == old | new
    seen = [(it["handling"], it["balancing"], it["open"]) for it in meshed.records("client")]
    assert sorted(seen) == [("h2c", "balanced", True), ("http1", "balanced", True)]


def route(name, canary):
    """As Flagger writes it, but with a second route for the second port."""

    def one(kind, number):
        weights = {"primary": 100 - canary, "canary": canary}
        backends = [
            {"group": "", "kind": "Service", "name": f"{name}-{it}", "port": number, "weight": n}
            for it, n in weights.items()
        ]
        rule = {
            "matches": [{"path": {"type": "PathPrefix", "value": "/"}}],
            "backendRefs": backends,
        }
        parent = {"group": "core", "kind": "Service", "name": name, "port": number}
        return {
            "apiVersion": "gateway.networking.k8s.io/v1",
            "kind": "HTTPRoute",
            "metadata": {"name": f"{name}-{kind}"},
            "spec": {"parentRefs": [parent], "rules": [rule]},
        }

    return [one(*it) for it in KINDS.items()]


def check_status(namespace, name):
    """Edits a route, whose status must follow it and leave another controller's entry alone."""
    what = f"httproute/{name}"

    def conditions():
        route = namespace.get(what)
        (ours,) = [it for it in route["status"]["parents"] if it != foreign]
        assert (
            foreign in route["status"]["parents"] and ours["controllerName"] == "portwise.io/mesh"
        )
        generation = route["metadata"]["generation"]
        assert {it["observedGeneration"] for it in ours["conditions"]} == {generation}
        return {it["type"]: f"{it['status']} {it['reason']}" for it in ours["conditions"]}

    pending = {"type": "Accepted", "status": "Unknown", "reason": "Pending", "message": "soon"}
    pending["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    gateway = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "edge"}
    foreign = {"parentRef": gateway, "controllerName": "example.com/gw", "conditions": [pending]}
    change = json.dumps([{"op": "add", "path": "/status/parents/-", "value": foreign}])
    namespace.kubectl("patch", what, "--subresource=status", "--type=json", "-p", change)
    fine = {"Accepted": "True Accepted", "ResolvedRefs": "True ResolvedRefs"}
    eventually(lambda: conditions() == fine)

    extension = {"type": "ExtensionRef", "extensionRef": {"group": "a.b", "kind": "C", "name": "d"}}
    later = {"type": "PathPrefix", "value": "/later"}
    namespace.patch(what, "/spec/rules/-", {"filters": [extension]})
    rule = {"matches": [{"path": later}], "backendRefs": [{"name": "later", "port": 80}]}
    namespace.patch(what, "/spec/rules/-", rule)
    partial = {**fine, "PartiallyInvalid": "True UnsupportedValue"}
    eventually(lambda: conditions() == {**partial, "ResolvedRefs": "False BackendNotFound"})
    namespace.apply(front("later", "app"))
    eventually(lambda: conditions() == partial)

    version = namespace.get(what)["metadata"]["resourceVersion"]
    namespace.patch("service/later", "/spec/selector", {"app": "app-primary"})
    time.sleep(2)
    assert namespace.get(what)["metadata"]["resourceVersion"] == version

    namespace.patch(what, "/spec/parentRefs", [gateway])
    eventually(lambda: namespace.get(what)["status"]["parents"] == [foreign])


@pytest.mark.on_node
def test_a_canary_gets_its_share_and_flaggers_queries_judge_it(meshed, stack, tmp_path):
    prometheus.start(stack, tmp_path)
    shapes = {"declared": "http", "undeclared": None}
    meshed.apply(deployment("app-primary", 1), deployment("app", 1))
    for name, value in shapes.items():
        selected = {name: "app-primary", f"{name}-primary": "app-primary", f"{name}-canary": "app"}
        meshed.apply(*(front(*it, http=value) for it in selected.items()))
    meshed.apply(pod("client", container("sleep", "600")))
    # The controller has been running without it.
    run("kubectl", "apply", "--server-side", "-f", CRD)
    stack.callback(run, "kubectl", "delete", "--wait=false", "-f", CRD)
    eventually(lambda: meshed.apply(*(it for name in shapes for it in route(name, 0))))
    meshed.kubectl("wait", "--for=condition=Ready", "--timeout=180s", "pod", "--all")
    (primary,), (canary,) = meshed.names("app=app-primary"), meshed.names("app=app")

    def is_in_force(name, share):
        rows = json.loads(meshed.admin("client", "/ports"))
        rules = [rule for row in rows for it in row["routes"] for rule in it["rules"]]
        return sum(f" {share}% {name}-canary" in it for it in rules) == len(KINDS)

    total = 0
    for name in shapes:
        eventually(lambda it=name: meshed.exec("client", "curl", "-fsS", f"http://{it}/"))
        eventually(lambda it=name: is_in_force(it, 0))
        connections = [Connection(stack, meshed, kind, name) for kind in KINDS]
        assert [it.tally(20) for it in connections] == [{primary: 20}] * 2
        for share in 10, 50:
            meshed.apply(*route(name, share))
            eventually(lambda it=name, share=share: is_in_force(it, share))
            for tally in (it.tally(200) for it in connections):
                print(name, share, tally)
                total += tally[canary]
                assert set(tally) == {primary, canary} and abs(tally[canary] / 2 - share) <= 2
    check_status(meshed, "declared-http")
    explained = run(PORTWISE, "explain", "undeclared:80", "--kubernetes", "-n", meshed.name).stdout
    assert "50% undeclared-primary:80, 50% undeclared-canary:80" in explained

    def series(suffix, more=""):
        pods = 'kubernetes_pod_name=~"app-[0-9a-zA-Z]+(-[0-9a-zA-Z]+)"'
        labels = f'kubernetes_namespace="{meshed.name}",{pods}{more}'
        return f"http_request_duration_seconds_{suffix}{{{labels}}}"

    def send(times, pause=0.11):
        """Of every four, one fails and one takes between the buckets of 0.1 s and 0.25 s."""
        urls = [
            f"http://declared-canary/{it}"
            for it in ("", "status/404", "status/500", f"sleep/{pause}")
        ]
        before = prometheus.value(f"sum({series('count')})")
        meshed.exec("client", "curl", "-sS", *urls * times)
        eventually(lambda: prometheus.value(f"sum({series('count')})") == before + 4 * times)

    # The client's and the primary's requests are not among them.
    eventually(lambda: prometheus.value(f"sum({series('count')})") == total, seconds=30)
    # rate() does not extrapolate a counter to below zero, so each needs a head start.
    send(50, pause=0)
    since = prometheus.value("vector(time())")
    eventually(lambda: prometheus.value(f"min(timestamp({series('count')}))") > since + 1)
    send(10)
    window = f"[{int((prometheus.value('vector(time())') - since) * 1000)}ms]"
    good = series("count", ',status!~"5.*"')
    success = f"sum(rate({good}{window})) / sum(rate({series('count')}{window})) * 100"
    latency = f"histogram_quantile(0.99, sum(rate({series('bucket')}{window})) by (le))"
    print(prometheus.value(success), prometheus.value(latency))
    assert prometheus.value(success) == pytest.approx(75, abs=2)
    assert 0.2 < prometheus.value(latency) <= 0.5
