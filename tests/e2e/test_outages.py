"""Meshed traffic while the controller is away, beside a client that has no sidecar."""

import contextlib
import subprocess
import time

import pytest
from load import Trace
from support import INJECT, container, eventually, metric, pod, run
from test_balancing import deployment, front
from test_network import network, to

pytestmark = pytest.mark.on_node
RANGES = "mesh.clusterRanges={10.244.0.0/24,fd00:244::/64,10.96.0.0/16,fd00:96::/112}"
VALUES = "webhook.failurePolicy=Ignore", RANGES
STRICT = {"portwise.io/mtls": "strict"}
SLEEP = container("sleep", "900")


@pytest.fixture
def shop(release, namespace):
    release.install(*VALUES)
    run("kubectl", "label", "namespace", namespace.name, f"{INJECT}=enabled")
    eventually(lambda: release.injects(namespace))
    return namespace


def start(shop, web=None):
    """Starts `web`, and a `permissive`, a `strict` and a `plain` client that have all called it."""
    shop.apply(
        web or deployment("web", 2),
        front("web", "web", grpc="kubernetes.io/h2c"),
        pod("permissive", SLEEP),
        pod("strict", SLEEP, annotations=STRICT, shareProcessNamespace=True),
        pod("plain", SLEEP, labels={INJECT: "disabled"}),
    )
    shop.rolled_out("deployment/web")
    shop.ready("permissive", "strict", "plain")
    for client in "permissive", "strict":
        eventually(lambda client=client: '"pod"' in get(shop, client))


def get(shop, client, url="http://web/", seconds=4):
    command = "exec", client, "-c", "app", "--", "curl", "-ksS", f"-m{seconds}", url
    done = shop.kubectl(*command, check=False)
    return done.stdout + done.stderr


def roll(shop):
    old = [f"pod/{name}" for name in shop.names("app=web")]
    shop.kubectl("rollout", "restart", "deployment/web")
    shop.rolled_out("deployment/web")
    shop.kubectl("wait", "--for=delete", "--timeout=60s", *old)


def await_outage(shop, client):
    eventually(lambda: metric(shop.admin(client, "/metrics"), "discovery_errors_total"))


@contextlib.contextmanager
def cut_off(shop, client):
    """Keeps one sidecar from the controller, which serves the others."""
    ipv4, ipv6 = shop.ips(client)
    refuse = "tcp dport 8443 reject with tcp reset"
    with network(f"ip saddr {ipv4} {refuse}", f"ip6 saddr {ipv6} {refuse}"):
        await_outage(shop, client)
        yield


def assert_survived(results):
    """A kept connection may lose the request that its pod is killed with, as with no mesh."""
    assert not results["fresh"]["failures"], results["fresh"]
    for kind in "http", "grpc":
        assert len(results[kind]["failures"]) <= 2, results[kind]


@pytest.mark.slow
def test_a_deployment_rolls_to_pods_that_have_no_sidecar(release, shop):
    start(shop)
    with release.outage():
        await_outage(shop, "permissive")
        meshed, control = (Trace(shop, name, "web") for name in ("permissive", "plain"))
        roll(shop)
        assert not control.finish()["fresh"]["failures"]
        assert_survived(meshed.finish())
        assert '"pod"' in get(shop, "permissive")
        record = shop.records("permissive")[-1]
        assert record["throughClusterIp"] and record["plaintextReason"] == "peer-unknown"
        assert metric(shop.admin("permissive", "/metrics"), "cluster_ip_fallbacks_total") > 20

        assert '"pod"' not in get(shop, "strict")
        log = shop.kubectl("logs", "strict", "-c", "portwise-proxy").stdout
        assert "no sidecar has answered" in log
    eventually(lambda: '"pod"' in get(shop, "strict"))
    eventually(
        lambda: get(shop, "permissive") and not shop.records("permissive")[-1]["throughClusterIp"]
    )


@pytest.mark.slow
def test_a_strict_client_that_is_cut_off_follows_a_rollout_but_no_new_identity(shop):
    run("kubectl", "annotate", "namespace", shop.name, "portwise.io/mtls=strict")
    start(shop)
    with cut_off(shop, "strict"):
        trace = Trace(shop, "strict", "web")
        roll(shop)
        assert_survived(trace.finish())
        assert '"pod"' in get(shop, "strict")
        record = shop.records("strict")[-1]
        assert record["throughClusterIp"] and record["peerIdentity"].endswith("/sa/default")

        old = [f"pod/{name}" for name in shop.names("app=web")]
        shop.kubectl("create", "serviceaccount", "other")
        shop.kubectl("set", "serviceaccount", "deployment/web", "other")
        shop.kubectl("wait", "--for=delete", "--timeout=60s", *old)
        assert '"pod"' not in get(shop, "strict", seconds=15)
        assert "/sa/other" in shop.kubectl("logs", "strict", "-c", "portwise-proxy").stdout


def test_a_request_does_not_wait_for_the_last_pod_once_that_has_gone(shop):
    start(shop, deployment("web", 1))
    (last,) = shop.names("app=web")
    with network(*to(shop.ips(last), "drop")):
        command = "kubectl", "-n", shop.name, "exec", "strict", "-c", "app", "--"
        with subprocess.Popen(
            [*command, "curl", "-sS", "-m9", "http://web/"], stdout=subprocess.PIPE, text=True
        ) as call:
            time.sleep(1)
            shop.patch("service/web", "/spec/selector/app", "none")
            assert "has no ready endpoint" in call.stdout.read()


def test_in_an_outage_a_pod_calls_what_it_never_has_and_its_sidecar_can_restart(release, shop):
    shop.apply(
        pod(
            "new",
            container("peer", "serve", "http=8080"),
            annotations=STRICT,
            shareProcessNamespace=True,
        )
    )
    start(shop)
    shop.ready("new")
    new = f"http://{shop.ips('new')[0]}:8080/"
    process = "$(busybox pidof portwise-proxy)"
    with release.outage():
        for client in "strict", "permissive":
            await_outage(shop, client)
        assert '"gitVersion"' in get(shop, "strict", "https://kubernetes.default/version")
        assert "Unauthorized" in get(shop, "strict", "https://[fd00:200::1]:10250/pods")
        assert '"pod"' not in get(shop, "strict", new)
        assert '"pod"' in get(shop, "permissive", new)

        for name in "new", "strict":
            shop.exec(name, "sh", "-c", f"kill -KILL {process}")
        # A call that is made while there is no proxy waits for the next.
        assert '"pod"' in get(shop, "strict", seconds=20)
        assert shop.records("strict")[-1]["peerIdentity"]
        eventually(lambda: '"pod"' in get(shop, "permissive", new))
        shop.ready("new", "strict")
        for name in "new", "strict":
            assert shop.get("pod", name)["status"]["initContainerStatuses"][1]["restartCount"] == 1


@pytest.mark.slow
def test_an_outage_that_outlasts_the_certificates(release, shop):
    release.install(*VALUES, "mesh.identityLifetime=20s")
    eventually(lambda: len(release.system.get("pods")["items"]) == 2)
    start(shop, deployment("web", 1))
    with release.outage():
        shop.kubectl("wait", "--for=condition=Ready=false", "--timeout=60s", "pod/strict")
        eventually(lambda: '"pod"' in get(shop, "permissive"))
        assert shop.records("permissive")[-1]["plaintextReason"]
    shop.ready("strict")
    eventually(lambda: '"pod"' in get(shop, "strict"))
