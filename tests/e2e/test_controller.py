"""The webhook, the certificate, discovery's door, and life without the controller."""

import base64
import json
import subprocess

import pytest
from chart import CONTROLLERS, NAME
from conftest import new_namespace
from support import (
    INJECT,
    PORTWISE,
    ROOT,
    Namespace,
    container,
    eventually,
    metric,
    pod,
    port,
    run,
    service,
    verdict,
)
from test_balancing import Connection
from test_pods import start_web

CHART = ROOT / "config/helm/portwise"
HOST = "portwise.portwise-test.svc"
HELLO = {"type": "hello", "version": 2, "release": "test", "capabilities": []}
ASK = f"""
import asyncio, ssl, sys, websockets
async def main():
    trust = ssl.create_default_context(cadata=sys.stdin.read())
    headers = {{"Authorization": "Bearer " + sys.argv[1]}} if sys.argv[1] else {{}}
    url = "wss://{HOST}:8443/v1/discovery"
    try:
        async with websockets.connect(url, ssl=trust, extra_headers=headers) as socket:
            await socket.send('{json.dumps(HELLO)}')
            await socket.send('{{"type": "subscribe", "address": "%s"}}' % sys.argv[2])
            while '"type":"view"' not in (message := await socket.recv()):
                pass
            print(message)
    except websockets.InvalidStatusCode as refusal:
        print(refusal.status_code)
asyncio.run(main())
"""


def stored(chart, key, secret="portwise-certificate"):
    return base64.b64decode(
        chart.system.get("secret", secret).get("data", {}).get(key, "")
    ).decode()


def test_who_is_injected(chart, meshed, stack):
    plain, system = stack.enter_context(new_namespace()), Namespace("kube-system")
    on, off = {INJECT: "enabled"}, {INJECT: "disabled"}
    assert not chart.injects(plain)
    assert chart.injects(plain, labels=on)
    assert chart.injects(meshed, labels=on)
    assert not chart.injects(meshed, labels=off)
    assert not chart.injects(meshed, annotations=off)
    assert not chart.injects(meshed, hostNetwork=True)
    assert not chart.injects(system, labels=on)

    admitted = chart.admit(meshed, pod("a", container("true"), securityContext={"runAsUser": 4140}))
    assert "runs as the proxy's uid" in admitted.stderr
    bad = pod("a", container("true"), annotations={"portwise.io/protocols": "9092=kafak"})
    refusal = chart.admit(meshed, bad, check=False).stderr
    assert 'annotation portwise.io/protocols: "kafak" is not a known protocol' in refusal


def test_limit_ranges_and_budgets_for_a_whole_pod_still_work(chart, meshed):
    amounts = {"cpu": "100m", "memory": "64Mi"}
    budgeted = container("true", resources={"requests": amounts})
    assert chart.admit(meshed, pod("a", budgeted, resources={"requests": amounts}))

    limits = {"limits": [{"type": "Container", "default": amounts}]}
    meshed.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": limits}
    )

    def sidecar():
        return json.loads(chart.admit(meshed, pod("a", container("true"))).stdout)["spec"][
            "initContainers"
        ][1]

    eventually(lambda: sidecar()["resources"].get("limits") == amounts)
    assert [it["name"] for it in sidecar()["volumeMounts"]] == [
        "portwise-credentials",
        "portwise-state",
    ]


def test_the_controller_has_only_the_rights_that_it_uses(chart):
    account = f"--as=system:serviceaccount:{chart.system.name}:portwise"
    for question in (
        "list secrets",
        "get secrets/other",
        "update pods",
        "update httproutes.gateway.networking.k8s.io",
        "update services",
        "update mutatingwebhookconfigurations/other",
    ):
        assert (
            chart.system.kubectl("auth", "can-i", *question.split(), account, check=False).stdout
            == "no\n"
        )


def test_discovery_needs_a_token_that_was_made_for_it(chart, namespace):
    namespace.apply(
        pod("caller", container("sleep", "600")), service("db", port("p", 9092, "kafka"))
    )
    namespace.ready("caller")
    address, ca = namespace.get("service", "db")["spec"]["clusterIP"], stored(chart, "ca.crt")

    def ask(token):
        return namespace.exec("caller", "python3", "-c", ASK, token, address, stdin=ca)

    def token(*flags):
        return namespace.kubectl("create", "token", *flags).stdout.strip()

    namespace.kubectl("create", "serviceaccount", "gone")
    ours = "--audience=portwise.io/discovery"
    revoked = token("gone", ours)
    namespace.kubectl("delete", "serviceaccount", "gone")
    assert '"appProtocol":"kafka"' in eventually(lambda: ask(token("default", ours)))
    for wrong in "", "nonsense", token("default"), token("default", "--audience=other"), revoked:
        assert ask(wrong) == "401\n"


def test_traffic_goes_on_without_the_controller(chart, meshed, stack):
    start_web(meshed)
    meshed.apply(
        service("gone", port("web", 80, "http", targetPort=8080), selector={"app": "web"}),
        service("new", port("web", 80, "http", targetPort=8080), selector={"app": "web"}),
    )
    eventually(lambda: meshed.exec("client", "curl", "-fsS", "-m5", "http://gone/"))
    command = "kubectl", "-n", meshed.name, "exec", "client", "-c", "app", "--", "peer", "load"
    load = subprocess.Popen([*command, "http://site/", "/tmp/stop"], stdout=subprocess.PIPE)
    stack.callback(load.kill)

    def call(host):
        meshed.exec("client", "curl", "-fsS", "-m5", f"http://{host}/")
        address = meshed.get("service", host)["spec"]["clusterIP"]
        return verdict([it for it in meshed.records("client") if address in it["destination"]][-1])

    def client_metric(name):
        return metric(meshed.admin("client", "/metrics"), name)

    stack.callback(chart.scale, 2)
    chart.scale(0)
    chart.system.kubectl("delete", "pods", "-l", CONTROLLERS, "--now")
    eventually(lambda: client_metric("discovery_errors_total"))
    meshed.kubectl("delete", "service", "gone")
    assert call("site") == "http1 declared"
    assert call("new") == "opaque discovery-unavailable"
    eventually(lambda: client_metric("discovery_age_seconds") > 5)

    # New pods are held back where they would be injected, and nowhere else.
    trial = pod("trial", container("true"))
    assert "failed calling webhook" in chart.admit(meshed, trial, check=False).stderr
    assert not chart.injects(Namespace("kube-system"), labels={INJECT: "enabled"})
    run("kubectl", "label", "namespace", chart.system.name, f"{INJECT}=enabled")
    stack.callback(run, "kubectl", "label", "namespace", chart.system.name, f"{INJECT}-")
    chart.scale(2)
    chart.system.rolled_out("deployment/portwise")

    eventually(lambda: call("new") == "http1 declared")
    services = {it["service"] for it in json.loads(meshed.admin("client", "/ports"))}
    assert {f"{meshed.name}/site", f"{meshed.name}/new"} <= services
    assert f"{meshed.name}/gone" not in services
    meshed.patch("service/site", "/spec/ports/0/appProtocol", "tcp")
    eventually(lambda: call("site") == "opaque declared")
    meshed.exec("client", "touch", "/tmp/stop")
    outcomes = json.loads(load.communicate()[0])
    assert list(outcomes) == ["200"]
    assert outcomes["200"] > 100


@pytest.mark.slow
def test_certificates_are_renewed_and_the_cas_outlive_upgrades(chart, meshed, stack):
    start_web(meshed)
    ca, mesh_ca = stored(chart, "ca.crt"), stored(chart, "ca.crt", "portwise-mesh-ca")
    kept = Connection(stack, meshed, "http", "site")
    assert kept.tally(1) == {"web": 1}
    lifetimes = "certificate.lifetime=16s", "mesh.identityLifetime=20s"
    chart.install(*lifetimes, "sidecar.defaults.log-level=warn")
    eventually(lambda: len(chart.system.get("pods", "-l", CONTROLLERS)["items"]) == 2)
    # A Secret that has been emptied gets the same CA back.
    chart.system.patch("secret/portwise-certificate", "/data", None)
    chart.system.patch("secret/portwise-mesh-ca", "/data", None)
    assert eventually(lambda: stored(chart, "ca.crt")) == ca

    assert "--log-level=warn" in chart.admit(meshed, pod("a", container("true"))).stdout
    # A sidecar from before the upgrade is still served.
    meshed.patch("service/site", "/spec/ports/0/appProtocol", "tcp")
    eventually(lambda: '"opaque"' in meshed.admin("client", "/ports"))

    certificates = set()

    def outlived_one():
        certificates.add(stored(chart, "tls.crt"))
        if not chart.injects(meshed):
            pytest.fail("a pod was not injected")
        return len(certificates) > 3

    eventually(outlived_one)
    assert (stored(chart, "ca.crt"), stored(chart, "ca.crt", "portwise-mesh-ca")) == (ca, mesh_ca)
    # The first, one from the new controller, and two renewals: by then a short one has expired.
    for name in "web", "client":
        log = "logs", name, "-c", "portwise-proxy"
        eventually(lambda it=log: meshed.kubectl(*it).stdout.count("certificate signed") >= 4)
    assert kept.tally(1) == {"web": 1}
    meshed.exec("client", "curl", "-fsS", "http://site/")
    assert meshed.records("web")[-1]["peerIdentity"]


@pytest.mark.slow
def test_a_supplied_certificate_and_ca_are_used_and_left_alone(chart, namespace, tmp_path, stack):
    chart.purge()
    stack.callback(chart.purge)
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"
    files = {name: tmp_path / name for name in ("ca.crt", "ca.key", "tls.crt", "tls.key")}
    make = "openssl", "req", "-x509", *key
    run(*make, "-subj", "/CN=theirs", "-keyout", files["ca.key"], "-out", files["ca.crt"])
    run(
        *(*make, "-subj", "/CN=server", "-keyout", files["tls.key"], "-out", files["tls.crt"]),
        *("-CA", files["ca.crt"], "-CAkey", files["ca.key"]),
        *("-addext", f"subjectAltName=DNS:{HOST}", "-addext", "basicConstraints=CA:FALSE"),
    )
    signer = "--cert", files["ca.crt"], "--key", files.pop("ca.key")
    chart.system.kubectl("create", "secret", "tls", "their-ca", *signer)
    sources = [f"--from-file={path}" for path in files.values()]
    chart.system.kubectl("create", "secret", "generic", "theirs", *sources)
    version = chart.system.get("secret", "theirs")["metadata"]["resourceVersion"]
    mesh = "mesh.existingSecret=their-ca", "mesh.trustDomain=example.org"
    chart.install(*mesh, "certificate.existingSecret=theirs", "webhook.failurePolicy=Ignore")
    eventually(lambda: len(chart.system.get("pods", "-l", CONTROLLERS)["items"]) == 2)
    run("kubectl", "label", "namespace", namespace.name, f"{INJECT}=enabled")
    eventually(lambda: chart.injects(namespace))

    start_web(namespace)
    assert verdict(namespace.records("client")[-1]) == "http1 declared"
    assert namespace.records("web")[-1]["peerIdentity"].startswith("spiffe://example.org/ns/")
    for webhook in chart.system.get("mutatingwebhookconfiguration", "portwise")["webhooks"]:
        assert base64.b64decode(webhook["clientConfig"]["caBundle"]) == files["ca.crt"].read_bytes()
        assert webhook["failurePolicy"] == "Ignore"
    assert chart.system.get("secret", "theirs")["metadata"]["resourceVersion"] == version


def test_uninstalling_leaves_only_the_keyring_and_breaks_no_pod(chart, meshed):
    start_web(meshed)
    chart.uninstall()
    kinds = "mutatingwebhookconfigurations,clusterroles,clusterrolebindings,secrets,roles,services"
    assert run("kubectl", "get", kinds, "-A", "-l", CONTROLLERS, "-o", "name").stdout == ""
    eventually(lambda: not chart.injects(meshed))
    meshed.exec("client", "curl", "-fsS", "-m5", "http://site/")
    kept = chart.system.kubectl("get", "secrets", "-o", "name").stdout
    assert "secret/portwise-keyring" in kept


def test_pods_are_injected_as_soon_as_helm_install_has_returned(release, namespace):
    release.uninstall()
    run("kubectl", "label", "namespace", namespace.name, f"{INJECT}=enabled")
    image = "image.repository=localhost/portwise,image.tag=test,webhook.failurePolicy=Ignore"
    release.helm("install", NAME, CHART, "--wait", "--create-namespace", "--set", image)
    assert release.injects(namespace)


@pytest.mark.on_node
@pytest.mark.slow
def test_the_webhook_can_have_another_port_on_the_network_of_its_node(release, namespace, stack):
    stack.callback(release.uninstall)
    release.uninstall()
    release.install("controller.hostNetwork=true", "controller.port=9443", "controller.replicas=1")
    assert "Succeeded" in release.helm("test", NAME).stdout
    assert "no such route" in run("curl", "-ksS", "https://127.0.0.1:9443/").stdout
    run("kubectl", "label", "namespace", namespace.name, f"{INJECT}=enabled")
    start_web(namespace)
    assert namespace.records("web")[-1]["peerIdentity"]

    release.scale(0)
    eventually(lambda: not release.system.get("pods")["items"])
    check = run(PORTWISE, "await-webhook", "-n", release.system.name, "--timeout=1s", check=False)
    assert check.returncode == 1 and "the webhook does not answer" in check.stderr


def test_a_misspelt_default_is_refused_before_anything_is_installed():
    refusal = run(
        "helm", "template", CHART, "--set", "sidecar.defaults.log-levle=warn", check=False
    )
    assert '"log-levle" is not one of' in refusal.stderr
    run("helm", "template", CHART, "--set", "sidecar.defaults.Log-Level=warn")


def test_an_empty_value_has_its_default_and_a_missing_one_is_refused():
    rendered = run("helm", "template", CHART, "--set", "mesh.trustDomain=").stdout
    assert "--trust-domain=cluster.local\n" in rendered
    refusal = run("helm", "template", CHART, "--set", "controller.port=null", check=False)
    assert refusal.returncode != 0 and "port" in refusal.stderr
