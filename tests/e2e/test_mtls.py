"""Mutual TLS between injected pods, and TLS and PROXY at their ports."""

import json
import subprocess

import pytest
from support import INJECT, PORTWISE, container, eventually, pod, port, run, service

MTLS = "portwise.io/mtls"


def identity(namespace, account="default"):
    return f"spiffe://cluster.local/ns/{namespace.name}/sa/{account}"


def capture(address, path, action):
    """What passes to and from `address` during `action`, which ends with a call to port 9."""
    command = [
        "tcpdump",
        "-i",
        "any",
        "-U",
        "--immediate-mode",
        "-w",
        "-",
        f"tcp and host {address}",
    ]
    with (
        open(path, "wb") as file,
        subprocess.Popen(command, stdout=file, stderr=subprocess.PIPE) as it,
    ):
        try:
            while b"listening" not in it.stderr.readline():
                assert it.poll() is None
            action()
            last = "tcpdump", "-r", path, "port 9"
            eventually(lambda: run(*last, check=False).stdout)
        finally:
            it.terminate()
    return path.read_bytes()


@pytest.mark.on_node
def test_who_may_talk_to_whom_and_what_the_network_sees(meshed, tmp_path):
    run("kubectl", "annotate", "namespace", meshed.name, f"{MTLS}=strict")
    key, certificate = tmp_path / "tls.key", tmp_path / "tls.crt"
    made = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=strict"
    run(*made.split(), "-addext", "subjectAltName=DNS:strict", "-keyout", key, "-out", certificate)
    meshed.kubectl("create", "secret", "tls", "web", "--key", key, "--cert", certificate)
    meshed.kubectl("create", "serviceaccount", "server")
    probe = {"httpGet": {"port": 8080}, "periodSeconds": 1}
    app = container("peer", "serve", "echo=7", "greet=25", "http=8080", readinessProbe=probe)
    edge = {
        "portwise.io/ports": "8443, to=8080, tls-secret=web\n7000,to=7,accept-proxy,send-proxy=v1",
        "portwise.io/plaintext-ports": "8443,7000",
    }
    edge_probe = {"httpGet": {"port": 8443, "scheme": "HTTPS"}, "periodSeconds": 1}
    ports = port("echo", 7, "tcp"), port("mail", 25), port("tls", 443, "https", targetPort=8443)
    meshed.apply(
        pod(
            "strict",
            {**app, "startupProbe": edge_probe},
            annotations=edge,
            serviceAccountName="server",
        ),
        pod("permissive", app, annotations={MTLS: "permissive"}),
        pod("off", app, annotations={MTLS: "off"}),
        pod("outsider", container("sleep", "600"), labels={INJECT: "disabled"}),
        service("strict", *ports, selector={"app": "strict"}),
        service("headless", ports[0], selector={"app": "strict"}, clusterIP="None"),
    )
    meshed.ready("strict", "permissive", "off", "outsider")
    ips = {name: meshed.ips(name) for name in ("strict", "permissive", "off", "outsider")}
    strict = ips["strict"][0]

    def say(client, host, number=7, text="hello"):
        return meshed.exec(client, "peer", "say", host, number, text)

    def last(name):
        it = meshed.records(name)[-1]
        return it["peerIdentity"] or it["plaintextReason"]

    for host in "strict", "headless", *ips["strict"]:
        eventually(lambda it=host: say("permissive", it) == "hello")
        assert (last("permissive"), last("strict")) == (
            identity(meshed, "server"),
            identity(meshed),
        )
    assert say("permissive", "strict", 25, "") == "220 hi\n"
    assert say("outsider", strict) == say("off", strict) == "reset"
    assert meshed.records("strict")[-1]["closeCause"] == "plaintext-refused"
    assert say("outsider", ips["permissive"][0]) == "hello"
    assert last("permissive") == "plaintext-client"
    assert (say("off", ips["permissive"][0]), last("off")) == ("hello", "mtls-off")
    assert (say("strict", ips["off"][0]), last("strict")) == ("hello", "not-meshed")
    tap = PORTWISE, "tap", "strict", "-n", meshed.name, "--history", "--duration", "1s"
    tapped = run(*tap).stdout
    assert f"mTLS with {identity(meshed)}" in tapped and "plaintext (plaintext-client)" in tapped

    def fetch(client):
        curl = "curl", "-fsS", "--cacert", "/dev/stdin", "https://strict/"
        return json.loads(meshed.exec(client, *curl, stdin=certificate.read_text()))["pod"]

    assert (eventually(lambda: fetch("outsider")), last("strict")) == ("strict", "excepted-port")
    assert (fetch("permissive"), last("strict")) == ("strict", identity(meshed))
    header = "PROXY TCP4 192.0.2.1 192.0.2.2 1234 7000"
    assert say("outsider", strict, 7000, f"{header}\r\nhi").split() == [*header.split(), "hi"]

    for server, is_seen in ("off", True), ("strict", False):

        def talk(address=ips[server][0]):
            assert say("permissive", address, 7, "a-secret-marker") == "a-secret-marker"
            say("outsider", address, 9)

        packets = capture(ips[server][0], tmp_path / server, talk)
        assert (b"a-secret-marker" in packets) == is_seen
