"""Real nftables rules, between a pod and a host that are network namespaces."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from process import Proxy
from support import HERE, PORTWISE, endpoint_slice, eventually, join, port, run, service, verdict

pytestmark = pytest.mark.on_node
FAMILIES = {
    "ipv4": {"pod": "10.7.0.1", "host": "10.7.0.2", "cluster": "10.8.0.1", "local": "127.0.0.1"},
    "ipv6": {"pod": "fd07::1", "host": "fd07::2", "cluster": "fd08::1", "local": "::1"},
}
PEER = sys.executable, HERE / "peer.py"
GET = "GET / HTTP/1.0\r\n\r\n"


class Host:
    def __init__(self, stack):
        self.stack = stack
        self.pid = self.start("unshare", "--net", "sh", "-c", "echo; exec sleep 600", inside=())
        self.inside = "nsenter", f"--net=/proc/{self.pid}/ns/net"
        self.run("ip", "link", "set", "lo", "up")

    def start(self, *command, inside=None):
        """Starts a program, and waits for its first line."""
        command = [*(self.inside if inside is None else inside), *command]
        process = self.stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.stack.callback(process.kill)
        assert process.stdout.readline()
        return process.pid

    def run(self, *command, **options):
        return run(*self.inside, *command, **options)

    def say(self, host, number, text="ruok"):
        return self.run(*PEER, "say", host, number, text).stdout

    def call(self, host, number):
        return json.loads(self.say(host, number, GET).split("\n\n")[1])


class World:
    """Ports 80, 81 and 82 are HTTP that is declared http, tcp and not at all."""

    def __init__(self, stack):
        self.stack, self.pod, self.host = stack, Host(stack), Host(stack)
        self.pod.run(*f"ip link add eth0 type veth peer name eth0 netns {self.host.pid}".split())
        for side, name in (self.pod, "pod"), (self.host, "host"):
            side.run("ip", "address", "add", FAMILIES["ipv4"][name] + "/24", "dev", "eth0")
            side.run("ip", "address", "add", FAMILIES["ipv6"][name] + "/64", "dev", "eth0", "nodad")
            side.run("ip", "link", "set", "eth0", "up")
            servers = "http=80", "http=81", "http=82", "greet=25", "echo=2181", "echo=83"
            side.start(*PEER, "serve", *servers, "echo=127.0.0.1:7000", "echo=::1:7000")
        objects = []
        ports = port("a", 80, "http"), port("b", 81, "tcp"), port("c", 83, "http")
        for name, at in FAMILIES.items():
            self.pod.run("ip", "route", "add", "default", "via", at["host"])
            self.host.run("ip", "address", "add", at["cluster"], "dev", "lo")
            self.pod.start(*PEER, "serve", f"echo={at['pod']}:3888")
            objects += [
                endpoint_slice(f"{side}-{name}", at[side], *ports) for side in ("pod", "host")
            ]
            # The ClusterIP's ports declare the opposite of the endpoints' ports of these numbers.
            swapped = port("b", 80), port("a", 81)
            objects.append(service(f"host-{name}", *swapped, clusterIP=at["cluster"]))
        # The proxy's user may not be let into the checkout.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        (self.folder / "objects.json").write_text(json.dumps(objects))
        self.binary = shutil.copy(PORTWISE, self.folder)

    def start_proxy(self, *more, uid=4140):
        inside = *self.pod.inside, "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"
        flags = "--inbound", "--outbound", "--health", f"--manifests={self.folder}/objects.json"
        proxy = Proxy(*flags, *more, inside=inside, binary=self.binary, admin="0.0.0.0:4191")
        self.proxy = self.stack.enter_context(proxy)

    def redirect(self, *flags):
        return self.pod.run(PORTWISE, "redirect", *flags).stdout

    def rules(self):
        return self.pod.run("nft", "list", "ruleset").stdout

    def last(self):
        return eventually(lambda: [it for it in self.proxy.records()[-1:] if not it["open"]])[0]


@pytest.fixture(params=FAMILIES)
def at(request):
    return FAMILIES[request.param]


@pytest.fixture
def world(stack):
    made = World(stack)
    made.redirect()
    return made


def test_both_directions_are_handled_as_declared(world, at):
    world.start_proxy()
    for direction, caller, target in (
        ("inbound", world.host, "pod"),
        ("outbound", world.pod, "host"),
    ):
        for number, wanted in (
            (80, "http1 declared"),
            (81, "opaque declared"),
            (82, "http1 sniffed"),
        ):
            seen = caller.call(at[target], number)
            client = at["host" if direction == "inbound" else "pod"]
            assert (seen["server"], seen["client"]) == (at[target], client)
            record = world.last()
            assert (record["direction"], verdict(record)) == (direction, wanted)
            assert record["destination"] == join(at[target], number)
        assert caller.say(at[target], 25, "") == "220 hi\n"
        assert caller.say(at[target], 2181) == "ruok"
        assert verdict(world.last()) == "opaque sniffed"
        assert caller.say(at[target], 83) == ""
        assert world.last()["closeCause"] == "mismatch"
        assert world.proxy.metric("http_requests_total", direction=direction) == 2
    assert world.host.say(at["pod"], 9) == "refused"
    assert world.pod.say(at["host"], 9) == "reset"
    assert world.last()["closeCause"] == "connect-refused"


def test_the_application_sees_the_pod_only_while_the_rules_say_so(world, at):
    world.start_proxy()
    for flags, seen in ([], "host"), (["--source-address=pod"], "pod"), ([], "host"):
        world.redirect(*flags)
        # The client listens on this port too, and would answer a connect that left the pod.
        answer = world.host.call(at["pod"], 80)
        assert (answer["server"], answer["client"]) == (at["pod"], at[seen])


def test_a_port_that_the_proxy_maps_is_not_refused(world, at):
    world.start_proxy("--inbound-port=8443,to=80")
    assert world.host.call(at["pod"], 8443)["client"] == at["host"]
    world.redirect()
    eventually(lambda: world.host.say(at["pod"], 8443, GET).startswith("HTTP/1.1 200"), seconds=5)
    assert world.host.say(at["pod"], 8444) == "refused"


def test_no_connection_goes_around_the_proxy_when_ports_are_used_again(world, at):
    world.start_proxy()
    for side in world.pod, world.host:
        side.run("sysctl", "-w", "net.ipv4.tcp_tw_reuse=1")
    world.host.run("sysctl", "-w", "net.ipv4.ip_local_port_range=40000 43999")
    tally = world.host.run(*PEER, "burst", at["pod"], 2181, 10_000).stdout
    assert json.loads(tally) == {"ruok": 10_000}
    eventually(lambda: world.proxy.metric("connections_total", direction="inbound") == 10_000)


@pytest.mark.parametrize(
    ("word", "lost"),
    [
        ("socket", "true-refusals"),
        ("snat", "source-address"),
        ("urgptr", "port-tunnels"),
        ("fib", "routed-traffic"),
        ("@knocks", "knocks"),
    ],
)
def test_a_kernel_that_lacks_a_part_gets_the_rest(world, tmp_path, word, lost):
    nft = tmp_path / "nft"
    nft.write_text(
        f'#!/bin/sh\nscript=$(cat)\ncase "$script" in *{word}*) echo lacking >&2; exit 1; esac\n'
        f'echo "$script" | {shutil.which("nft")} "$@"\n'
    )
    nft.chmod(0o755)
    command = "env", f"PATH={tmp_path}:/usr/bin", PORTWISE, "redirect", "--mesh-port=4144"
    (said,) = world.pod.run(*command).stderr.splitlines()
    assert said.startswith(f"this kernel cannot do {lost}, so ")
    assert ("nft_fib_inet" in said) == (word == "fib")
    world.start_proxy()
    at = FAMILIES["ipv4"]
    # With no knock, or no way to remember one, the mesh port is closed.
    world.pod.start(*PEER, "serve", "echo=4144")
    assert world.host.say(at["pod"], 4144) == "refused"
    seen = world.host.call(at["pod"], 80)["client"]
    assert seen == at["pod" if lost == "source-address" else "host"]
    assert world.host.say(at["pod"], 9) == ("reset" if lost == "true-refusals" else "refused")


def test_what_a_pod_only_routes_is_left_alone(world, stack, at):
    world.start_proxy()
    guest = Host(stack)
    world.pod.run(*f"ip link add vm0 type veth peer name eth0 netns {guest.pid}".split())
    world.pod.run("sysctl", "-w", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
    prefix, length = ("10.9.0.", 24) if at is FAMILIES["ipv4"] else ("fd09::", 64)
    for side, device, host in (world.pod, "vm0", 1), (guest, "eth0", 2):
        side.run("sysctl", "-w", f"net.ipv6.conf.{device}.accept_dad=0")
        side.run("ip", "address", "add", f"{prefix}{host}/{length}", "dev", device)
        side.run("ip", "link", "set", device, "up")
    guest.run("ip", "route", "add", "default", "via", f"{prefix}1")
    world.host.run("ip", "route", "add", f"{prefix}2", "via", at["pod"])
    assert guest.call(at["host"], 80)["client"] == f"{prefix}2"
    assert not world.proxy.records()


def test_a_cluster_ip_is_decided_by_its_service_and_dialled_itself_unless_balanced(world, at):
    world.start_proxy()
    for number, wanted, to in (80, "opaque declared", "cluster"), (81, "http1 declared", "host"):
        assert world.pod.call(at["cluster"], number)["server"] == at[to]
        assert verdict(world.last()) == wanted


def test_what_is_private_stays_private(world, at):
    world.start_proxy()
    assert world.host.say(at["pod"], 3888) == "ruok"
    assert world.host.say(at["pod"], 7000) == "refused"
    assert world.pod.say(at["local"], 7000) == "ruok"

    def status(number, path):
        return world.host.say(at["pod"], number, f"GET {path} HTTP/1.0\r\n\r\n")[9:12]

    paths = "/ready", "/live", "/metrics", "/ports", "/connections"
    assert [status(4190, path) for path in paths] == ["200", "200", "200", "404", "404"]
    for number in 4140, 4143, 4191:
        assert world.host.say(at["pod"], number, GET) in ("reset", "refused")
    world.redirect("--skip-inbound-ports=4191")
    if at is FAMILIES["ipv4"]:
        assert [status(4191, path) for path in paths] == ["200", "200", "200", "404", "404"]


def test_a_neighbour_cannot_reach_loopback_through_the_redirect(world):
    world.start_proxy()
    for command in (
        "sysctl -w net.ipv4.conf.all.route_localnet=1 net.ipv4.conf.eth0.route_localnet=1",
        "ip route add table local 127.0.0.9/32 via 10.7.0.1 dev eth0 src 10.7.0.2",
    ):
        world.host.run(*command.split())
    assert world.host.say("127.0.0.9", 80, GET) == "reset"
    assert (world.last()["destination"], world.last()["closeCause"]) == (
        "127.0.0.9:80",
        "not-local",
    )


@pytest.mark.parametrize("rules", [[], ["--remove"]], ids=["with-rules", "without"])
def test_a_connection_straight_to_a_listener_is_refused(world, at, rules):
    world.redirect(*rules)
    world.start_proxy()
    for caller, host, number in (
        (world.pod, at["local"], 4140),
        (world.pod, at["local"], 4143),
        (world.pod, at["pod"], 4143),
        (world.host, at["pod"], 4143),
    ):
        assert caller.say(host, number) == "reset"
        assert world.last()["closeCause"] == "loop"
    assert len(world.proxy.records()) == 4


def test_a_proxy_whose_user_is_not_exempt_does_not_loop(world, at):
    world.start_proxy(uid=1234)
    assert world.pod.say(at["host"], 2181) == "reset"
    world.proxy.logged("run portwise redirect --proxy-uid 1234")
    assert len(world.proxy.records()) == 4
    world.redirect("--proxy-uid=1234")
    assert world.pod.say(at["host"], 2181) == "ruok"


def test_skipped_ports_and_cidrs_go_around_the_proxy(world, at):
    # No proxy runs, so only what is skipped gets through.
    assert world.host.say(at["pod"], 2181) == world.pod.say(at["host"], 2181) == "refused"
    world.redirect("--skip-inbound-ports=80,79-81", "--skip-outbound-ports=2181")
    assert world.host.call(at["pod"], 81)["client"] == at["host"]
    assert world.pod.say(at["host"], 2181) == "ruok"
    assert world.host.say(at["pod"], 2181) == world.pod.say(at["host"], 80) == "refused"
    world.redirect(
        f"--skip-inbound-cidrs={at['host']}", "--skip-outbound-cidrs=10.8.0.1/16,fd08::/16"
    )
    assert world.host.say(at["pod"], 2181) == world.pod.say(at["cluster"], 2181) == "ruok"
    assert world.pod.say(at["host"], 2181) == "refused"


def test_the_table_is_replaced_whole_and_leaves_others_alone(world):
    world.pod.run("nft", "add", "table", "inet", "other")
    world.redirect()
    once = world.rules()
    assert once.count("redirect to") == 2
    world.redirect("--skip-inbound-ports=22")
    world.redirect()
    assert world.rules() == once

    for _ in range(2):
        world.redirect("--remove")
        assert world.rules() == "table inet other {\n}\n"
    script = world.redirect("--print")
    assert "portwise" not in world.rules()
    world.pod.run("nft", "-f", "-", stdin=script)
    assert world.rules() == once

    done = world.pod.run("setpriv", "--reuid=4140", world.binary, "redirect", check=False)
    assert (done.returncode, "CAP_NET_ADMIN" in done.stderr) == (1, True)


def test_this_kernel_takes_every_part_of_the_rules(world):
    injected = 'PORTWISE_SETTINGS={"version": 1, "hasControllerCa": true}'
    assert world.pod.run("env", injected, PORTWISE, "redirect", "--mesh-port=4144").stderr == ""
