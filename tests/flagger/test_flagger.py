"""Three canaries at once: by weights, by a header and by mirroring. Each is good, and then bad."""

import json
import os
import subprocess
import textwrap
import time
from collections import Counter
from pathlib import Path

import prometheus
from support import ROOT, TESTBED, container, eventually, pod, run

FLAGGER_SOURCE = Path(os.environ["FLAGGER_SOURCE"])
WORKLOAD = "python3", "-c", (Path(__file__).parent / "workload.py").read_text()
SIDECAR_PORT, OWN_PORT = "4190", "8080"
WINDOW = "15s"


def scraped(number):
    return {"prometheus.io/scrape": "true", "prometheus.io/port": number}


def metric(name, **limits):
    template = {"templateRef": {"name": name}} if name.startswith("portwise") else {}
    return {"name": name, "interval": WINDOW, "thresholdRange": limits, **template}


# The port that each one's pods have scraped, the version that is bad, and its analysis.
CANARIES = {
    "weighted": (
        SIDECAR_PORT,
        "hanging",
        {
            "stepWeights": [20, 35, 50],
            "sessionAffinity": {"cookieName": "canary", "maxAge": 600},
            "metrics": [
                metric("request-success-rate", min=99),
                metric("request-duration", max=500),
            ],
        },
    ),
    "matched": (
        OWN_PORT,
        "failing",
        {
            "iterations": 3,
            "match": [{"headers": {"x-canary": {"exact": "insider"}}}],
            "metrics": [metric("portwise-client-success-rate", min=99)],
        },
    ),
    "mirrored": (
        SIDECAR_PORT,
        "failing",
        {
            "iterations": 3,
            "mirror": True,
            "metrics": [
                metric("portwise-success-rate", min=99),
                metric("portwise-duration", max=500),
            ],
        },
    ),
}
CLIENTS = {
    "weighted-plain": ("http", "weighted", "plain"),
    "weighted-cookies": ("http", "weighted", "cookies"),
    "matched-plain": ("http", "matched", "plain"),
    "matched-insider": ("http", "matched", "insider"),
    "mirrored-plain": ("http", "mirrored", "plain"),
    "kafka": ("kafka", "weighted"),
}


def broker():
    """The container of the Kafka example."""
    arguments = "create", "--dry-run=client", "-o", "jsonpath={.spec.template.spec}", "-f"
    printed = run("kubectl", *arguments, ROOT / "config/examples/kafka.yaml").stdout
    kafka = json.loads(printed)["containers"][0]
    # Its clients' kube-proxy must have heard that it goes.
    lifecycle = {"preStop": {"exec": {"command": ["sleep", "3"]}}}
    return {**kafka, "image": TESTBED, "securityContext": {}, "lifecycle": lifecycle}


def deployment(name, number):
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
    version = [{"name": "VERSION", "value": "first"}]
    ports = [{"name": "http", "containerPort": 8080}]
    containers = [container(*WORKLOAD, "serve", env=version, ports=ports, readinessProbe=probe)]
    containers += [broker()] if name == "weighted" else []
    volumes = [{"name": "data", "emptyDir": {}}]
    spec = pod(name, *containers, volumes=volumes, terminationGracePeriodSeconds=4)["spec"]
    template = {"metadata": {"labels": {"app": name}, "annotations": scraped(number)}, "spec": spec}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def canary(name, analysis):
    service = {
        "port": 80,
        "targetPort": 8080,
        "appProtocol": "http",
        "portDiscovery": True,
        "gatewayRefs": [{"group": "core", "kind": "Service", "name": name, "port": 80}],
        "timeout": "1s",
        "headers": {"request": {"set": {"x-rollout": name}}},
    }
    spec = {
        "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "service": service,
        "analysis": {"interval": "10s", "threshold": 4, **analysis},
    }
    head = {"apiVersion": "flagger.app/v1beta1", "kind": "Canary"}
    return {**head, "metadata": {"name": name}, "spec": spec}


def start_flagger(stack, folder):
    crds = Path(os.environ["GATEWAY_API_SOURCE"]) / "config/crd"
    run("kubectl", "apply", "--server-side", "-k", crds)
    run("kubectl", "apply", "--server-side", "-f", FLAGGER_SOURCE / "artifacts/flagger/crd.yaml")
    run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    chart = (FLAGGER_SOURCE / "charts/flagger/templates/prometheus.yaml").read_text()
    job = chart[chart.index("    - job_name: kubernetes-pods") :].split("---")[0]
    prometheus.start(stack, folder, "scrape_configs:\n" + textwrap.indent(job, "  "))
    flags = [f"-kubeconfig={os.environ['KUBECONFIG']}", "-mesh-provider=gatewayapi:v1"]
    flags += [f"-metrics-server=http://{prometheus.ADDRESS}", "-port=18080"]
    log = stack.enter_context((Path(os.environ["CLUSTER_DIR"]) / "logs/flagger.log").open("w"))
    flagger = stack.enter_context(subprocess.Popen([os.environ["FLAGGER"], *flags], stderr=log))
    stack.callback(flagger.kill)


def test_flagger_promotes_good_canaries_and_rolls_back_bad_ones(meshed, stack, tmp_path):
    start_flagger(stack, tmp_path)
    templates = (ROOT / "config/flagger/metric-templates.yaml").read_text()
    templates = templates.replace("flagger-prometheus.flagger-system:9090", prometheus.ADDRESS)
    meshed.kubectl("apply", "-f", "-", stdin=templates)
    for name, (number, _, analysis) in CANARIES.items():
        meshed.apply(deployment(name, number), canary(name, analysis))

    def await_phase(wanted):
        def is_reached():
            time.sleep(2)
            found = meshed.get("canaries")["items"]
            phases = {it["metadata"]["name"]: it.get("status", {}).get("phase") for it in found}
            assert set(phases.values()) == {wanted}, phases
            return True

        began = time.monotonic()
        eventually(is_reached, seconds=420)
        print(f"all are {wanted} after {time.monotonic() - began:.0f} s")

    def are_routes_accepted():
        for route in meshed.get("httproutes")["items"]:
            (parent,) = route["status"]["parents"]
            seen = {(it["type"], it["status"]) for it in parent["conditions"]}
            assert seen == {("Accepted", "True"), ("ResolvedRefs", "True")}
            generations = {it["observedGeneration"] for it in parent["conditions"]}
            assert generations == {route["metadata"]["generation"]}
        return True

    await_phase("Initialized")
    clients = [container(*WORKLOAD, *arguments, name=name) for name, arguments in CLIENTS.items()]
    meshed.apply(pod("load", *clients, annotations=scraped(SIDECAR_PORT)))
    meshed.ready("load")
    read = dict.fromkeys(CLIENTS, 0)

    def roll_out(versions, phase):
        """Returns the calls that each client has made meanwhile."""
        for name, version in zip(CANARIES, versions, strict=True):
            meshed.kubectl("set", "env", f"deployment/{name}", "-c", "app", f"VERSION={version}")
        await_phase(phase)
        time.sleep(3)
        eventually(are_routes_accepted, seconds=10)
        calls = {}
        for client in CLIENTS:
            lines = meshed.kubectl("logs", "load", "-c", client).stdout.splitlines()
            calls[client] = [json.loads(line) for line in lines[read[client] :]]
            read[client] = len(lines)
            print(" ", client, dict(tally(calls[client])))
        assert set(tally(calls.pop("kafka"))) == {("ok", None)}
        for client, made in calls.items():
            answered = [it for it in made if "version" in it]
            assert {it["header"] for it in answered} == {client.split("-")[0]}
            assert (made[-1]["status"], made[-1]["version"]) == (200, "second")
        return calls

    def tally(calls):
        return Counter((it["status"], it.get("version")) for it in calls)

    calls = roll_out(["second"] * 3, "Succeeded")
    for made in calls.values():
        assert set(tally(made)) == {(200, "first"), (200, "second")}
    versions = [it["version"] for it in calls["weighted-cookies"]]
    assert "first" not in versions[versions.index("second") :], "the cookie holds it to the canary"
    versions = [it["version"] for it in calls["weighted-plain"]]
    assert "first" in versions[versions.index("second") :]

    calls = roll_out([bad for _, bad, _ in CANARIES.values()], "Failed")
    good = (200, "second")
    assert set(tally(calls["weighted-plain"])) == {good, (504, None)}
    assert set(tally(calls["matched-insider"])) == {good, (500, "failing")}
    assert set(tally(calls["matched-plain"])) == set(tally(calls["mirrored-plain"])) == {good}
    assert prometheus.value('sum(portwise_mirrored_requests_total{result="failure"})') > 50

    kafka = prometheus.query('portwise_connections_total{port="9092"}')
    assert {it["direction"] for it in kafka} == {"inbound", "outbound"}
    assert {it["handling"] for it in kafka} == {"opaque"}
    # Each was rolled back for its metric, and not for want of one.
    log = (Path(os.environ["CLUSTER_DIR"]) / "logs/flagger.log").read_text().splitlines()
    for name in CANARIES:
        halts = [it for it in log if f"Halt {name}.{meshed.name} advancement" in it]
        assert any(" < " in it or " > " in it for it in halts), halts
