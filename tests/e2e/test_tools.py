"""The operator's tools, on the real cluster."""

import json
import re

import pytest
from support import PORTWISE, ROOT, container, eventually, pod, port, run, service, verdict
from test_examples import JAVA, deploy
from test_watch import kubeconfig

LIST_TOPICS = f"""
printf '%s=4000\\n' default.api.timeout.ms request.timeout.ms >/tmp/quick
{JAVA}.TopicCommand --bootstrap-server kafka:9092 --command-config /tmp/quick --list >&2 &&
  echo works
"""


def tool(namespace, *arguments, **options):
    return run(PORTWISE, *arguments, "-n", namespace.name, **options)


def test_tap_finds_a_wrong_declaration_and_its_patch_mends_it_with_no_restart(meshed):
    deploy(meshed, "kafka")
    meshed.patch("service/kafka", "/spec/ports/0/appProtocol", "http")
    meshed.apply(pod("client", container("sleep", "600")))
    meshed.rolled_out("deployment/kafka")
    meshed.ready("client")
    eventually(lambda: meshed.exec("client", "curl", "-fsS", "http://kafka/"))

    def kafka_works():
        return meshed.exec("client", "bash", "-c", LIST_TOPICS, check=False) == "works\n"

    def starts():
        pods = [it["status"] for it in meshed.get("pods")["items"]]
        return [
            it["state"]
            for each in pods
            for key in ("containerStatuses", "initContainerStatuses")
            for it in each[key]
        ]

    before = starts()
    assert not kafka_works()
    seen = tool(meshed, "tap", "client", "--history", "--problems", "--duration=0s").stdout
    assert "mismatch by proxy" in seen
    assert 'ApiVersions v4, client id "adminclient-1"' in seen
    assert 'declares "http", but the connection carries kafka' in seen

    script = tool(meshed, "tap", "pod/client", "--suggest").stdout
    assert script.count("kubectl") == 1
    run("sh", "-e", stdin=script)
    eventually(kafka_works)
    assert starts() == before
    assert "kubectl" not in tool(meshed, "tap", "client", "--suggest").stdout


def test_a_servers_own_sidecar_suggests_for_its_services_port(meshed):
    ports = port("udp", 80, protocol="UDP"), port("web", 80, targetPort=8080)
    meshed.apply(
        pod(
            "web",
            container("peer", "serve", "http=8080"),
            annotations={"portwise.io/protocols": "7=tcp"},
        ),
        service("site", *ports, selector={"app": "web"}),
        pod("plain", container("sleep", "600"), labels={"portwise.io/inject": "disabled"}),
    )
    meshed.ready("web", "plain")
    eventually(lambda: meshed.exec("plain", "curl", "-fsS", "-m5", "http://site/"))

    def explain(target):
        return verdict(
            json.loads(tool(meshed, "explain", target, "--kubernetes", "-o=json").stdout)
        )

    def check():
        return [
            it["code"] for it in json.loads(tool(meshed, "check", "--kubernetes", "-o=json").stdout)
        ]

    assert (explain("site:80"), explain("pod/web:7"), check()) == (
        "sniff sniffed",
        "opaque override",
        ["undeclared"],
    )
    run("sh", "-e", stdin=tool(meshed, "tap", "web", "--suggest").stdout)
    assert [it.get("appProtocol") for it in meshed.get("service", "site")["spec"]["ports"]] == [
        None,
        "http",
    ]
    eventually(lambda: explain(f"{meshed.ips('web')[0]}:8080") == "http1 declared")
    assert check() == []

    # On a cluster, a finding's fix is a command too.
    meshed.patch("service/site", "/spec/ports/1/appProtocol", "htpp")
    (finding,) = eventually(
        lambda: json.loads(tool(meshed, "check", "--kubernetes", "-o=json").stdout)
    )
    run("sh", "-ec", finding["fix"].partition("cleartext: ")[2])
    eventually(lambda: check() == [])

    for name, cause in ("plain", "has no portwise sidecar"), ("absent", "not found (status 404)"):
        assert cause in tool(meshed, "tap", name, check=False).stderr


@pytest.mark.on_node
def test_tap_needs_the_right_to_port_forward(namespace, tmp_path):
    token = namespace.kubectl("create", "token", "default").stdout.strip()
    done = tool(
        namespace, "tap", "any", "--kubeconfig", kubeconfig(tmp_path, token=token), check=False
    )
    assert "no permission to get pods/portforward" in done.stderr


def test_check_and_the_api_server_reject_the_same_documents(namespace):
    for document in (ROOT / "tests/data/findings.yaml").read_text().split("\n---\n"):
        applied = namespace.kubectl(
            "create", "--dry-run=server", "-f", "-", stdin=document, check=False
        )
        assert bool(applied.returncode) == bool(re.search("# => error invalid-", document)), (
            document
        )
