"""A meshed client reaches the ports that the network lets it reach, and no others.

The pods are network namespaces with real rules. `test_policies.py` has the same under kube-router.
"""

import contextlib
import sys
import time

import pytest
from pair import SERVER, Pair
from support import PORTWISE

pytestmark = pytest.mark.on_node
CLEAR_MARKS = "tcp urgptr set 0"
NETWORKS = {
    "plain": ([], []),
    "clears-marks": ([CLEAR_MARKS], []),
    "clears-answers": ([f'iif "pod2" {CLEAR_MARKS}'], []),
    "client-in-user-namespace": ([], ["client"]),
    "server-in-user-namespace": ([], ["server"]),
}
# Opens a tunnel to the mesh port with no knock, and prints the code of the reply.
TUNNEL_WITH_NO_KNOCK = """
import socket, ssl, sys
identity, host, port = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
context.load_cert_chain(f"{identity}/tls.crt", f"{identity}/tls.key")
context.set_alpn_protocols(["portwise/2"])
try:
    with context.wrap_socket(socket.create_connection((host, 4144), timeout=5)) as tunnel:
        tunnel.sendall(bytes([1, 0]) + int(port).to_bytes(2, "big") + bytes(4))
        print(tunnel.recv(8)[3], end="")
except ConnectionRefusedError:
    print("refused", end="")
"""
OPEN, NO_KNOCK = "0", "5"


def meshed_pair(stack: contextlib.ExitStack, network: str, *server_flags: str) -> Pair:
    rules, user_namespaces = NETWORKS[network]
    pair = Pair(stack, user_namespaces)
    pair.network(*rules)
    pair.inject(*server_flags)
    return pair


def tunnel_with_no_knock(pair: Pair, host: str, port: int) -> str:
    script = "-c", TUNNEL_WITH_NO_KNOCK, pair.folder / "client", host, port
    return pair.client.run(sys.executable, *script).stdout


@pytest.mark.parametrize("network", NETWORKS)
def test_a_denied_port_stays_closed_while_the_rest_is_allowed(
    stack: contextlib.ExitStack, network: str
) -> None:
    pair = meshed_pair(stack, network)
    pair.network("ct state new tcp dport 8 reject with tcp reset")
    for host in SERVER.values():
        assert [pair.client.say(host, port) for port in (8, 7, 8, 9)] == [
            "reset",
            "ruok",
            "reset",
            "reset",
        ]
    # Neither a knock nor a tunnel whose mark was cleared has passed for a plaintext client.
    records = pair.server_proxy.records()
    assert all(record["peerIdentity"] for record in records)
    served = [record["destination"] for record in records if record["closeCause"] == "fin"]
    assert served == ["10.7.2.2:7", "[fd07:2::2]:7"]


@pytest.mark.parametrize("host", SERVER.values())
def test_the_server_holds_a_client_to_the_ports_that_it_has_reached(
    stack: contextlib.ExitStack, host: str
) -> None:
    pair = meshed_pair(stack, "plain")
    pair.client.run(PORTWISE, "redirect", "--remove")
    assert tunnel_with_no_knock(pair, host, 8) == "refused"
    # A knock counts only for its sender's address, and only for its port.
    pair.node.say(host, 8)
    pair.client.say(host, 7)
    assert tunnel_with_no_knock(pair, host, 8) == NO_KNOCK
    assert pair.server_proxy.records()[-1]["closeCause"] == "no-knock"
    pair.client.say(host, 8)
    assert tunnel_with_no_knock(pair, host, 8) == OPEN
    time.sleep(2)
    assert tunnel_with_no_knock(pair, host, 8) == "refused"


def test_a_pods_own_nat_rule_for_udp_does_not_stand_in_for_a_knock(
    stack: contextlib.ExitStack,
) -> None:
    pair = Pair(stack)
    pair.server.chain("nat hook output priority -100", "meta l4proto udp redirect to :5353")
    pair.inject()
    pair.client.run(PORTWISE, "redirect", "--remove")
    host = SERVER["ipv4"]
    pair.client.say(host, 7)
    assert tunnel_with_no_knock(pair, host, 8) == NO_KNOCK
    pair.client.say(host, 8)
    assert tunnel_with_no_knock(pair, host, 8) == OPEN


@pytest.mark.parametrize(("access", "answer"), [("open", "ruok"), ("knock", "reset")])
def test_the_mesh_port_alone_serves_only_if_it_is_open(
    stack: contextlib.ExitStack, access: str, answer: str
) -> None:
    pair = meshed_pair(stack, "plain", f"--mesh-port-access={access}")
    pair.network("ct state new tcp dport != 4144 reject with tcp reset")
    assert [pair.client.say(host, 7) for host in SERVER.values()] == [answer, answer]


def test_a_proxy_with_no_redirect_knocks_and_needs_no_knock(stack: contextlib.ExitStack) -> None:
    pair = Pair(stack)
    pair.describe_server(can_mark=True)
    pair.server.run(PORTWISE, "redirect", "--mesh-port=4144")
    pair.start_proxy(pair.server, "server", "--inbound")
    forwards = (f"--forward={7000 + port}={SERVER['ipv4']}:{port}" for port in (7, 8))
    pair.start_proxy(pair.client, "client", *forwards)
    pair.network("ct state new tcp dport 8 drop")
    assert [pair.client.say("127.0.0.1", port) for port in (7007, 7008)] == ["ruok", "reset"]
    pair.server.run(PORTWISE, "redirect", "--remove")
    assert pair.client.say("127.0.0.1", 7008) == "ruok"


@pytest.mark.parametrize(
    ("network", "access"),
    [("plain", "knock"), ("plain", "open"), ("client-in-user-namespace", "knock")],
)
def test_one_lost_syn_is_no_policy(stack: contextlib.ExitStack, network: str, access: str) -> None:
    pair = meshed_pair(stack, network, f"--mesh-port-access={access}")
    pair.network("ct state new tcp dport 7 numgen inc mod 1000 == 0 counter drop")
    assert pair.client.say(SERVER["ipv4"], 7) == "ruok"
    assert "counter packets 1 " in pair.node.run("nft", "list", "ruleset").stdout
    assert pair.client_proxy.metric("tunnel_fallbacks_total") == 0


def test_a_tunnel_waits_for_a_knock_that_was_lost(stack: contextlib.ExitStack) -> None:
    pair = meshed_pair(stack, "client-in-user-namespace")
    pair.network("ct state new tcp dport 7 numgen inc mod 1000 == 0 drop")
    # The knock on port 8 lets the second tunnel connect before its own has arrived.
    assert [pair.client.say(SERVER["ipv4"], port) for port in (8, 7)] == ["ruok", "ruok"]


@pytest.mark.parametrize("network", ["plain", "clears-marks", "server-in-user-namespace"])
def test_a_new_policy_stops_a_busy_client_within_two_seconds(
    stack: contextlib.ExitStack, network: str
) -> None:
    pair = meshed_pair(stack, network)
    assert pair.lag_of("ct state new tcp dport 7 drop", SERVER["ipv4"], 7) <= 2
    assert pair.client_proxy.metric("tunnel_connects_total", via="reuse") > 0
