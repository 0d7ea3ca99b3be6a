"""The CNI plugin and its agent, with pods that Pod Security keeps from redirecting themselves."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from chart import AGENTS, CNI
from support import INJECT, container, eventually, harden, metric, pod, run

pytestmark = pytest.mark.on_node
CONFLIST = CNI / "conf/10-pods.conflist"
AGENT = "app.kubernetes.io/name=portwise-cni"
SERVE = "peer", "serve", "http=8080", "echo=7070"


def web(name, **more):
    return harden(pod(name, container(*SERVE), **more))


def plain(name):
    return web(name, labels={INJECT: "disabled"})


def node_files():
    files = (path for path in CNI.rglob("*") if path.is_file())
    return {path: (path.stat().st_mode, path.read_bytes()) for path in files}


def is_chained(path=CONFLIST):
    return "portwise-cni" in path.read_text()


def agent_log(release):
    return release.system.kubectl("logs", "-l", AGENT, "--tail=-1").stdout


def redirect_state(namespace, name):
    statuses = namespace.get("pod", name)["status"].get("initContainerStatuses", [{}])
    return statuses[0].get("state", {})


def assert_redirected(namespace, name):
    """Calls the pod from the node, and finds that in its proxy."""
    for address in namespace.ips(name):
        url = f"http://[{address}]:8080" if ":" in address else f"http://{address}:8080"
        eventually(lambda url=url: run("curl", "-fsS", "-m5", url))
    counted = metric(namespace.admin(name, "/metrics"), "connections_total", direction="inbound")
    assert counted >= 2


@contextlib.contextmanager
def no_agent(release):
    selector = "/spec/template/spec/nodeSelector/absent"
    release.system.patch(AGENTS, selector, "true")
    try:
        eventually(lambda: not release.system.get("pods", "-l", AGENT)["items"])
        yield
    finally:
        release.system.patch(AGENTS, selector, None)
        release.system.rolled_out(AGENTS)


def test_restricted_pods_are_redirected_as_their_network_is_made(release, restricted):
    strict = {"portwise.io/mtls": "strict", "portwise.io/skip-inbound-ports": "7070"}
    restricted.apply(web("client"), web("server", annotations=strict))
    restricted.ready("client", "server")
    assert f"redirected pod {restricted.name}/server as its network was made" in agent_log(release)
    report = json.loads(redirect_state(restricted, "server")["terminated"]["message"])
    assert {"source-address", "true-refusals", "port-tunnels"} <= set(report["capabilities"])

    def say(address, number, text):
        return restricted.exec("client", "peer", "say", address, number, text)

    for address, own in zip(restricted.ips("server"), restricted.ips("client"), strict=True):
        eventually(lambda a=address, own=own: own in say(a, 8080, "GET / HTTP/1.0\r\n\r\n"))
        assert say(address, 7070, "ruok") == "ruok"
    records = restricted.records("server")
    assert records[-1]["peerIdentity"]
    assert not [record for record in records if record["destination"].endswith(":7070")]


def test_the_plugin_needs_nothing_of_the_node(restricted):
    asked = '{"cniVersion": "1.0.0"}'
    command = "env", "CNI_COMMAND=VERSION", "chroot", CNI / "bin", "/portwise-cni"
    assert "1.0.0" in json.loads(run(*command, stdin=asked).stdout)["supportedVersions"]


def test_a_pod_that_comes_before_the_plugin_waits_and_then_goes_on(release, restricted):
    template = harden(pod("job", container("echo", "ran"), restartPolicy="Never"))
    spec = {"backoffLimit": 0, "template": {"spec": template["spec"]}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec}
    with no_agent(release):
        assert is_chained()
        # As on a new node.
        config = json.loads(CONFLIST.read_text())
        CONFLIST.write_text(json.dumps({**config, "plugins": config["plugins"][:1]}))
        (CNI / "bin/portwise-cni").unlink()
        restricted.apply(web("early"), web("deleted", terminationGracePeriodSeconds=60), job)
        log = "logs", "early", "-c", "portwise-redirect"
        eventually(lambda: "waiting for the redirect" in restricted.kubectl(*log).stdout)
        assert "running" in redirect_state(restricted, "early")
        assert (
            "waiting" in restricted.get("pod", "early")["status"]["containerStatuses"][0]["state"]
        )
        restricted.kubectl("delete", "pod", "deleted", "--timeout=20s")
    restricted.ready("early")
    assert_redirected(restricted, "early")
    restricted.kubectl("wait", "--for=condition=Complete", "--timeout=60s", "job/job")
    for made in restricted.get("pods")["items"]:
        assert {status["restartCount"] for status in made["status"]["initContainerStatuses"]} == {0}
    assert len(restricted.names("job-name=job")) == 1


def test_the_plugin_is_chained_again_when_the_network_rewrites_its_list(release, restricted):
    config = json.loads(CONFLIST.read_text())
    rewritten = {**config, "plugins": [{**config["plugins"][0], "mtu": 1400}]}
    earlier = CONFLIST.with_name("05-new.conflist")
    try:
        for path in CONFLIST, earlier:
            path.write_text(json.dumps(rewritten))
            name = path.stem.split("-")[1]
            restricted.apply(web(f"{name}-at-once"))
            eventually(lambda path=path: is_chained(path))
            assert json.loads(path.read_text())["plugins"][0] == rewritten["plugins"][0]
            restricted.apply(web(name))
            restricted.ready(f"{name}-at-once", name)
            assert_redirected(restricted, f"{name}-at-once")
            assert f"{restricted.name}/{name} as its network was made" in agent_log(release)
    finally:
        earlier.unlink(missing_ok=True)
        CONFLIST.write_text(json.dumps(config))


@pytest.mark.slow
def test_pods_start_while_the_agent_restarts_and_is_upgraded(release, restricted):
    restricted.apply(*(web(f"restart-{number}") for number in range(3)))
    release.system.kubectl("delete", "pod", "-l", AGENT, "--wait=false")
    restricted.apply(*(web(f"upgrade-{number}") for number in range(3)))
    changed = CONFLIST.stat().st_ctime_ns
    release.install_with_cni("cni.logLevel=debug")
    restricted.ready("--all")
    for name in restricted.names("app"):
        assert_redirected(restricted, name)
    assert is_chained() and CONFLIST.stat().st_ctime_ns == changed


def test_other_pods_start_while_the_agent_is_away_or_hangs(release, restricted):
    with no_agent(release):
        restricted.apply(plain("away"))
        restricted.ready("away")
    members = cluster_processes()
    (agent,) = (pid for pid, words in members.items() if words[:2] == ["portwise", "cni"])
    os.kill(agent, signal.SIGSTOP)
    try:
        restricted.apply(plain("hung"), web("injected"))
        restricted.ready("hung")
        eventually(lambda: "running" in redirect_state(restricted, "injected"))
    finally:
        os.kill(agent, signal.SIGCONT)
    restricted.ready("injected")
    assert_redirected(restricted, "injected")


def cluster_processes():
    """The command of each process that shares the node's network, by its ID."""
    own = os.readlink("/proc/self/ns/net")
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/net") == own:
                found[int(process.name)] = (process / "cmdline").read_text().split("\0")
    return found


def test_an_init_container_ahead_of_ours_has_its_network(release, restricted):
    restricted.apply(plain("plain"))
    restricted.ready("plain")
    injected = json.loads(release.admit(restricted, web("late")).stdout)
    url = f"http://{restricted.ips('plain')[0]}:8080"
    first = container("curl", "-fsS", "--retry", "9", "--retry-all-errors", url, name="first")
    first["securityContext"] = injected["spec"]["containers"][0]["securityContext"]
    injected["spec"]["initContainers"].insert(0, first)
    run("kubectl", "label", "namespace", restricted.name, f"{INJECT}-")
    eventually(
        lambda: (
            "portwise"
            not in release.admit(restricted, web("trial")).stdout.replace(restricted.name, "")
        )
    )
    restricted.apply(injected)
    restricted.ready("late")
    assert_redirected(restricted, "late")


@pytest.mark.parametrize("way", ["uninstall", pytest.param("disable", marks=pytest.mark.slow)])
def test_uninstalling_leaves_the_node_as_it_was(release, namespace, way):
    release.install()
    eventually(lambda: not release.system.get("pods", "-l", AGENT)["items"])
    before = node_files()
    assert not is_chained() and CNI / "bin/portwise-cni" not in before
    release.install_with_cni()
    eventually(is_chained)
    namespace.apply(pod("during", container(*SERVE)))
    namespace.ready("during")
    if way == "uninstall":
        release.uninstall()
    else:
        release.install()
    namespace.apply(pod("after", container(*SERVE)))
    eventually(lambda: node_files() == before)
    namespace.ready("after")
    namespace.kubectl("delete", "pod", "during", "--timeout=30s")
    assert "Failed" not in namespace.kubectl("get", "events").stdout
