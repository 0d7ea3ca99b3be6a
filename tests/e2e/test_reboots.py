"""A pod that became guarded or strict while it ran, through a reboot with no controller."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from chart import Chart
from support import INJECT, Namespace, container, eventually, pod, run
from test_access import policy

pytestmark = pytest.mark.on_node
APP = container("peer", "serve", "echo=7")
GUARDS = "state.portwise.io/guards"


def processes(namespace: Namespace, name: str) -> list[Path]:
    """The folders in /proc of all of a pod's processes, its sandbox's among them."""
    cgroup = f"/pod{namespace.get('pod', name)['metadata']['uid']}/"
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if cgroup in (folder / "cgroup").read_text():
                found.append(folder)
    return found


def sidecar_files(namespace: Namespace, name: str) -> Path:
    """The folder /var/run of a pod's sidecar."""
    folders = (folder / "root/var/run" for folder in processes(namespace, name))
    (found,) = (folder for folder in folders if (folder / "portwise-state").is_dir())
    return found


def reboot(namespace: Namespace, name: str) -> None:
    """Does to a pod what a reboot does: its memory is emptied, and its sandbox is gone."""
    victims = [int(folder.name) for folder in processes(namespace, name)]
    for pid in victims:
        os.kill(pid, signal.SIGSTOP)
    for file in (sidecar_files(namespace, name) / "portwise-state").iterdir():
        file.unlink()
    for pid in victims:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def is_ready(namespace: Namespace, name: str) -> bool:
    conditions = namespace.get("pod", name)["status"]["conditions"]
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def readiness(namespace: Namespace, name: str) -> str:
    url = f"http://{namespace.ips(name)[0]}:4190/ready"
    return run("curl", "-sS", "-m2", url).stdout.strip()


def say(namespace: Namespace, name: str) -> str:
    return namespace.exec("stranger", "peer", "say", namespace.ips(name)[0], 7, "ruok")


def test_a_reboot_forgets_neither_a_policy_nor_strict_mode(chart: Chart, meshed: Namespace) -> None:
    permissive = {"portwise.io/mtls": "permissive"}
    meshed.apply(
        pod("selected", APP, annotations=permissive),
        pod("made-strict", APP),
        pod("unguarded", APP, annotations=permissive),
        pod("stranger", APP, labels={INJECT: "disabled"}),
    )
    servers = "selected", "made-strict", "unguarded"
    meshed.ready(*servers, "stranger")
    assert [say(meshed, name) for name in servers] == ["ruok"] * 3

    meshed.apply(policy("nobody", "selected"))
    run("kubectl", "annotate", "namespace", meshed.name, "portwise.io/mtls=strict")
    waits = {
        "selected": "waiting for this pod's AccessPolicies",
        "made-strict": "waiting for a certificate",
    }
    # A kubelet that has restarted makes the file anew. This one must be given time to update it.
    for name in waits:
        file = sidecar_files(meshed, name) / "portwise/guards.json"
        eventually(file.read_text, seconds=100)
    assert GUARDS not in meshed.get("pod", "unguarded")["metadata"]["annotations"]

    with chart.outage():
        for name in servers:
            reboot(meshed, name)
        for name, why in waits.items():
            eventually(lambda name=name, why=why: readiness(meshed, name) == why)
        eventually(lambda: say(meshed, "unguarded") == "ruok")
        for name in waits:
            assert say(meshed, name) != "ruok"
            assert not is_ready(meshed, name)
    meshed.ready(*servers)
    assert [say(meshed, name) for name in waits] == ["reset", "reset"]

    meshed.kubectl("delete", "accesspolicy", "nobody")
    run("kubectl", "annotate", "namespace", meshed.name, "portwise.io/mtls-")
    for name in waits:
        eventually(lambda name=name: say(meshed, name) == "ruok")
        eventually(
            lambda name=name: GUARDS not in meshed.get("pod", name)["metadata"]["annotations"]
        )


@pytest.mark.slow
def test_every_pod_waits_if_the_controller_may_not_patch_pods(
    release: Chart, namespace: Namespace
) -> None:
    release.install("certificate.updatePods=false")
    run("kubectl", "label", "namespace", namespace.name, f"{INJECT}=enabled")
    eventually(lambda: "isGuarded" in release.admit(namespace, pod("web", APP)).stdout)
    namespace.apply(pod("web", APP))
    namespace.ready("web")
    with release.outage():
        reboot(namespace, "web")
        eventually(lambda: readiness(namespace, "web") == "waiting for this pod's AccessPolicies")
    namespace.ready("web")
