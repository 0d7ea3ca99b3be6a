"""A client pod and a server pod that are network namespaces, with a node between them."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from process import Proxy
from support import HERE, PORTWISE, run

PEER = sys.executable, HERE / "peer.py"
SERVER = {"ipv4": "10.7.2.2", "ipv6": "fd07:2::2"}
AS_PROXY = "setpriv", "--reuid=4140", "--regid=4140", "--clear-groups"
NEW_KEY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
GET = "GET / HTTP/1.0\r\n\r\n"


class Netns:
    def __init__(self, stack: contextlib.ExitStack, has_user_namespace: bool = False) -> None:
        self.stack = stack
        self.inside: Sequence[str] = ()
        user = ["--user"] if has_user_namespace else []
        self.pid = self.start("unshare", *user, "--net", "sh", "-c", "echo; exec sleep 600").pid
        if has_user_namespace:
            for name in "uid_map", "gid_map":
                Path(f"/proc/{self.pid}/{name}").write_text("0 0 65536\n")
        self.inside = "nsenter", f"--net=/proc/{self.pid}/ns/net"
        self.run("ip", "link", "set", "lo", "up")
        self.run("sysctl", "-w", "net.ipv6.conf.default.accept_dad=0")

    def start(self, *command: object) -> "subprocess.Popen[str]":
        """Starts a program, and waits for its first line."""
        words = [str(word) for word in (*self.inside, *command)]
        process = self.stack.enter_context(
            subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
        )
        self.stack.callback(process.kill)
        assert process.stdout and process.stdout.readline()
        return process

    def run(self, *command: object, stdin: str | None = None) -> "subprocess.CompletedProcess[str]":
        return run(*self.inside, *command, stdin=stdin)

    def chain(self, hook: str, *rules: str) -> None:
        """Adds a chain, such as `nat hook output priority -100`, to a table of the test's own."""
        lines = "\n".join(rules)
        name = f"chain_{time.monotonic_ns()}"
        table = f"table inet test {{\nchain {name} {{\ntype {hook};\n{lines}\n}}\n}}\n"
        self.run("nft", "-f", "-", stdin=table)

    def say(self, host: str, port: int, text: str = "ruok") -> str:
        return self.run(*PEER, "say", host, port, text).stdout


class Pair:
    """The server echoes on ports 7 and 8, and has HTTP on 8080. No sidecar runs until `inject`."""

    def __init__(self, stack: contextlib.ExitStack, user_namespaces: Sequence[str] = ()) -> None:
        self.stack = stack
        self.node = Netns(stack)
        self.client = Netns(stack, "client" in user_namespaces)
        self.server = Netns(stack, "server" in user_namespaces)
        self.node.run("sysctl", "-w", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
        self.link(self.client, 1)
        self.link(self.server, 2)
        self.server.start(*PEER, "serve", "echo=7", "echo=8", "http=8080")
        # The proxy's user may not be let into the checkout.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        ca = f"-subj /CN=ca -keyout {self.folder}/ca.key -out {self.folder}/ca.crt"
        run(*NEW_KEY.split(), *ca.split())

    def link(self, pod: Netns, number: int) -> None:
        device = f"pod{number}"
        self.node.run(*f"ip link add {device} type veth peer name eth0 netns {pod.pid}".split())
        for side, name, host in (self.node, device, 1), (pod, "eth0", 2):
            commands = [
                f"address add 10.7.{number}.{host}/24 dev {name}",
                f"address add fd07:{number}::{host}/64 dev {name} nodad",
                f"link set {name} up",
            ]
            side.run("ip", "-batch", "-", stdin="\n".join(commands))
        for gateway in f"10.7.{number}.1", f"fd07:{number}::1":
            pod.run("ip", "route", "add", "default", "via", gateway)

    def inject(self, *server_flags: str) -> None:
        """Gives both pods the redirect and a strict sidecar. The flags are for the server."""
        losses = self.server.run(PORTWISE, "redirect", "--mesh-port=4144", *server_flags).stderr
        self.client.run(PORTWISE, "redirect", "--mesh-port=4144")
        self.describe_server(can_mark="port-tunnels" not in losses)
        self.server_proxy = self.start_proxy(self.server, "server", "--inbound", "--outbound")
        self.client_proxy = self.start_proxy(self.client, "client", "--inbound", "--outbound")

    def describe_server(self, can_mark: bool) -> None:
        """Writes the server's Pod, with what its redirect would have reported."""
        report = {"version": 1, "capabilities": ["port-tunnels"] if can_mark else []}
        ended = {"terminated": {"message": json.dumps(report)}}
        statuses = [{"name": "portwise-redirect", "state": ended}, {"name": "portwise-proxy"}]
        sidecar = {"name": "portwise-proxy", "args": ["--mtls=strict"]}
        addresses = [{"ip": address} for address in SERVER.values()]
        pod = {
            "kind": "Pod",
            "metadata": {"name": "server"},
            "spec": {"serviceAccountName": "server", "initContainers": [sidecar]},
            "status": {"podIPs": addresses, "initContainerStatuses": statuses},
        }
        (self.folder / "pod.json").write_text(json.dumps(pod))

    def start_proxy(self, pod: Netns, account: str, *flags: str, binary: str = PORTWISE) -> Proxy:
        identity = self.folder / account
        identity.mkdir()
        shutil.copy(self.folder / "ca.crt", identity)
        request = (
            f"-CA {self.folder}/ca.crt -CAkey {self.folder}/ca.key -subj /O=test"
            f" -keyout {identity}/tls.key -out {identity}/tls.crt -addext basicConstraints=CA:FALSE"
            f" -addext subjectAltName=URI:spiffe://cluster.local/ns/default/sa/{account}"
        )
        run(*NEW_KEY.split(), *request.split())
        (identity / "tls.key").chmod(0o644)
        mesh = "--mtls=strict", f"--identity={identity}", f"--manifests={self.folder}/pod.json"
        inside = *pod.inside, *AS_PROXY
        proxy = Proxy(*flags, *mesh, inside=inside, binary=shutil.copy(binary, identity))
        return self.stack.enter_context(proxy).ready()

    def network(self, *rules: str) -> None:
        """Adds rules on the node, where a NetworkPolicy's enforcer has its own."""
        self.node.chain("filter hook forward priority 0", *rules)

    def lag_of(self, rule: str, host: str, port: int) -> float:
        """For how many seconds a busy client's new connections outlive a new rule on the node."""
        caller = self.client.start(*PEER, "busy", host, port)
        time.sleep(0.2)
        self.network(rule)
        in_force = time.time()
        return float(caller.communicate()[0]) - in_force
