"""Two pods as a cluster has them: network namespaces, the redirect, a ClusterIP and mutual TLS."""

import json
import os
import shutil
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import shapes
from contenders import Setup
from processes import PROXY_CORE, Network, Target, serving

# RFC 2544 keeps these for benchmarks. The namespaces have no link but the one between them.
CLIENT, SERVER, CLUSTER_IP = "198.18.0.1", "198.18.0.2", "198.19.0.1"
ADMIN = 4191
SIDECAR_USER = "setpriv", "--reuid=4140", "--regid=4140", "--clear-groups"


@dataclass(frozen=True)
class Pods:
    client: Network
    server: Network


def namespace(stack: ExitStack) -> Network:
    holder = subprocess.Popen(["unshare", "--net", "sleep", "3600"])
    stack.callback(holder.wait)
    stack.callback(holder.kill)
    while os.readlink(f"/proc/{holder.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
        time.sleep(0.005)
    return Network(holder.pid)


def link(stack: ExitStack) -> Pods:
    pods = Pods(namespace(stack), namespace(stack))
    veth = f"ip link add eth0 type veth peer eth0 netns {pods.server.holder}"
    pods.client.run(*veth.split())
    for network, own, other in (pods.client, CLIENT, SERVER), (pods.server, SERVER, CLIENT):
        network.run(*f"ip address add {own}/24 dev eth0".split())
        for device in "lo", "eth0":
            network.run("ip", "link", "set", device, "up")
        network.run("ip", "route", "add", "default", "via", other)
        # A turn can use up more ports than a minute frees.
        network.run("sysctl", "-w", "net.ipv4.tcp_tw_reuse=1")
    return pods


def manifests(setup: Setup) -> str:
    value = {"http1": "http", "h2c": "h2c"}.get(setup.mode, "tcp")
    ports = [{"name": "web", "port": setup.backend, "appProtocol": value}]
    report = {"version": 1, "capabilities": ["source-address", "port-tunnels", "access-policy"]}
    redirected = {"terminated": {"message": json.dumps(report)}}
    objects = [
        {
            "kind": "Service",
            "metadata": {"name": "bench"},
            "spec": {"clusterIP": CLUSTER_IP, "ports": ports},
        },
        {
            "kind": "EndpointSlice",
            "metadata": {"name": "bench", "labels": {"kubernetes.io/service-name": "bench"}},
            "endpoints": [{"addresses": [SERVER], "targetRef": {"kind": "Pod", "name": "bench"}}],
            "ports": ports,
        },
        {
            "kind": "Pod",
            "metadata": {"name": "bench"},
            "spec": {
                "serviceAccountName": "server",
                "initContainers": [{"name": "portwise-proxy", "args": ["--mtls=strict"]}],
            },
            "status": {
                "podIP": SERVER,
                "initContainerStatuses": [
                    {"name": "portwise-redirect", "state": redirected},
                    {"name": "portwise-proxy"},
                ],
            },
        },
        shapes.policy(0, setup.backend),
    ]
    return setup.write("json", json.dumps({"kind": "List", "items": objects}))


def inject(stack: ExitStack, pods: Pods, binary: Path, setup: Setup) -> Target:
    """Gives both pods their redirect and their sidecar."""
    # The sidecar's user may not be allowed into the folder of the build.
    setup.folder.chmod(0o755)
    program = str(shutil.copy(binary, setup.folder / f"portwise-{setup.listen}"))
    run = [program, "run", "--inbound", "--outbound", "--mtls=strict", f"--admin={ADMIN}"]
    run += ["--manifests", manifests(setup)]
    pids = []
    for name, network in ("client", pods.client), ("server", pods.server):
        (setup.folder / name / "tls.key").chmod(0o644)
        network.run(program, "redirect", "--mesh-port=4144")
        command = [*SIDECAR_USER, *run, f"--identity={setup.folder / name}"]
        pids.append(stack.enter_context(serving(PROXY_CORE, command, ADMIN, network=network)))
    return Target(f"{CLUSTER_IP}:{setup.backend}", pids, ADMIN, pods.client)
