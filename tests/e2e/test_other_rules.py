"""Other programs' rules in a strict pod: none leads a connection around the sidecar."""

import contextlib
import sys
from collections.abc import Callable

import pytest
from pair import GET, PEER, SERVER, Netns, Pair
from support import PORTWISE

pytestmark = pytest.mark.on_node
TURNED_AWAY = "refused", "reset"
NODE = "10.7.1.1"
# The rules that Istio's ambient mode puts into a pod, for TCP.
AMBIENT = """*mangle
-A PREROUTING -m mark --mark 0x539/0xfff -j CONNMARK --set-xmark 0x111/0xfff
-A OUTPUT -m connmark --mark 0x111/0xfff -j CONNMARK --restore-mark
COMMIT
*nat
-A PREROUTING -s 169.254.7.127 -p tcp -j ACCEPT
-A PREROUTING ! -d 127.0.0.1 -p tcp ! --dport 15008 -m mark ! --mark 0x539/0xfff \
-j REDIRECT --to-ports 15006
-A OUTPUT -d 169.254.7.127 -p tcp -j ACCEPT
-A OUTPUT -p tcp -m mark --mark 0x111/0xfff -j ACCEPT
-A OUTPUT ! -d 127.0.0.1 -o lo -j ACCEPT
-A OUTPUT ! -d 127.0.0.1 -p tcp -m mark ! --mark 0x539/0xfff -j REDIRECT --to-ports 15001
COMMIT
"""
TRANSPARENT_ECHO = """
import socket
listener = socket.socket()
listener.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
listener.bind(("0.0.0.0", 9000))
listener.listen()
print("listening", flush=True)
while True:
    with listener.accept()[0] as connection:
        connection.sendall(connection.recv(100))
"""
Install = Callable[[Netns], object]


def iptables(variant: str) -> Install:
    rule = "-t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 8080"

    def install(pod: Netns) -> None:
        for program in f"iptables-{variant}", f"ip6tables-{variant}":
            pod.run(program, *rule.split())

    return install


def nat(priority: int, action: str) -> Install:
    return lambda pod: pod.chain(f"nat hook prerouting priority {priority}", action)


# Each leads every port to 8080.
MAPPINGS = {
    "iptables-legacy": iptables("legacy"),
    "iptables-nft": iptables("nft"),
    "nft-early": nat(-198, "meta l4proto tcp dnat to :8080"),
}


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("order", ["earlier", "later"])
def test_a_pods_own_mapping_comes_after_the_sidecar(
    stack: contextlib.ExitStack, mapping: str, order: str
) -> None:
    pair = Pair(stack)
    if order == "later":
        pair.inject("--skip-inbound-ports=80")
    MAPPINGS[mapping](pair.server)
    if order == "earlier":
        assert "200 OK" in pair.client.say(SERVER["ipv4"], 7, GET)
        pair.inject("--skip-inbound-ports=80")
    for host in SERVER.values():
        assert pair.node.say(host, 7, GET) in TURNED_AWAY
        for port in 4144, 4190:
            assert "200 OK" not in pair.node.say(host, port, GET)
        assert pair.client.say(host, 7) == "ruok"
        # A skipped port is the pod's own business.
        assert "200 OK" in pair.node.say(host, 80, GET)


@pytest.mark.parametrize(
    ("hook", "rule"),
    [
        ("nat hook prerouting priority -199", "tcp dport 7 redirect to :8"),
        ("filter hook prerouting priority -300", "tcp dport 7 notrack"),
        ("filter hook prerouting priority -150", "tcp dport 7 tproxy ip to :9000"),
    ],
    ids=["same-priority", "notrack", "tproxy"],
)
def test_what_gets_past_the_redirect_is_refused(
    stack: contextlib.ExitStack, hook: str, rule: str
) -> None:
    pair = Pair(stack)
    pair.server.start(sys.executable, "-c", TRANSPARENT_ECHO)
    pair.inject()
    pair.server.chain(hook, rule)
    assert [pair.node.say(host, 7) in TURNED_AWAY for host in SERVER.values()] == [True, True]
    assert pair.client.say(SERVER["ipv4"], 8) == "ruok"
    pair.server.run(PORTWISE, "redirect", "--remove")
    assert pair.node.say(SERVER["ipv4"], 7) == "ruok"


def test_a_pods_own_outbound_rules_apply_after_the_sidecar(stack: contextlib.ExitStack) -> None:
    pair = Pair(stack)
    pair.node.start(*PEER, "serve", "echo=7")
    pair.inject()
    to_node = f"ip daddr 10.7.0.0/16 meta l4proto tcp dnat ip to {NODE}:7"
    pair.client.chain("nat hook output priority -100", to_node)
    assert pair.client.say("10.7.9.9", 1234) == "ruok"
    assert pair.client_proxy.records()[-1]["destination"] == "10.7.9.9:1234"
    # No such rule takes a tunnel elsewhere.
    assert "200 OK" in pair.client.say(SERVER["ipv4"], 8080, GET)


@pytest.mark.parametrize(
    ("hook", "rule"),
    [
        ("nat hook output priority -199", "tcp dport 7 dnat to :8"),
        ("filter hook output priority -300", "tcp dport 7 notrack"),
    ],
    ids=["same-priority", "notrack"],
)
def test_no_plaintext_leaves_past_the_redirect(
    stack: contextlib.ExitStack, hook: str, rule: str
) -> None:
    pair = Pair(stack)
    pair.client.run(PORTWISE, "redirect")
    pair.client.chain(hook, rule)
    connect = f"import socket; print(socket.socket().connect_ex(({SERVER['ipv4']!r}, 7)))"
    call = sys.executable, "-c", f"import socket; socket.setdefaulttimeout(0.5); {connect}"
    assert pair.client.run(*call).stdout != "0\n"
    pair.client.run(PORTWISE, "redirect", "--skip-outbound-ports=7")
    assert pair.client.run(*call).stdout == "0\n"


@pytest.mark.parametrize("variant", ["legacy", "nft"])
def test_istios_ambient_rules_take_nothing(stack: contextlib.ExitStack, variant: str) -> None:
    pair = Pair(stack)
    pair.node.start(*PEER, "serve", "echo=7")
    pair.inject()
    for pod in pair.client, pair.server:
        # In ztunnel's place, so that whatever it gets is answered in HTTP.
        pod.start(*PEER, "serve", "http=15001", "http=15006", "http=15008")
        pod.run(f"iptables-{variant}-restore", stdin=AMBIENT)
    for port in 7, 4144, 4190, 15008:
        assert "200 OK" not in pair.node.say(SERVER["ipv4"], port, GET)
    assert [pair.client.say(host, 7) for host in (SERVER["ipv4"], NODE)] == ["ruok", "ruok"]
    pair.network("tcp urgptr set 0")
    assert pair.client.say(SERVER["ipv4"], 8) == "ruok"
