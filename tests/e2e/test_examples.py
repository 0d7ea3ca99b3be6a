"""The Kafka and ZooKeeper examples, injected, with their ports declared and undeclared.

Mutual TLS is strict throughout. The declared ones run under Pod Security `restricted` and a quota.
"""

import re

import pytest
from support import ROOT, TESTBED, container, eventually, harden, metric, pod, run, verdict

MEMBERS = [f"zookeeper-{number}" for number in range(3)]
JAVA = "java -Xmx256m -XX:TieredStopAtLevel=1 -cp '/opt/kafka/libs/*' org.apache.kafka.tools"
ZOOKEEPER = "java -cp /usr/share/java/zookeeper.jar org.apache.zookeeper.ZooKeeperMain"
ROUND_TRIP = f"""
head -c 7500000 /dev/urandom | base64 -w 100 | sed 's|^|GET / HTTP/1.1 |' >/tmp/sent
at='--bootstrap-server kafka:9092 --topic test'
{JAVA}.ConsoleProducer $at </tmp/sent
{JAVA}.consumer.ConsoleConsumer $at --from-beginning --max-messages 100000 \\
  --timeout-ms 90000 >/tmp/got
cmp /tmp/sent /tmp/got && wc -l </tmp/got
"""
QUOTA = "requests.cpu=2,requests.memory=4Gi,limits.memory=8Gi"


@pytest.fixture(
    params=[
        pytest.param("declared", marks=pytest.mark.on_node),
        pytest.param("sniffed", marks=pytest.mark.slow),
    ],
    scope="module",
)
def reason(request):
    return request.param


@pytest.fixture
def home(request, reason):
    if reason == "sniffed":
        return request.getfixturevalue("meshed")
    namespace = request.getfixturevalue("restricted")
    namespace.kubectl("create", "quota", "all", f"--hard={QUOTA}")
    eventually(lambda: namespace.get("resourcequota", "all")["status"].get("used"))
    return namespace


def client():
    resources = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "1Gi"}}
    return harden(pod("client", container("sleep", "600", resources=resources)))


def deploy(namespace, example, reason="declared"):
    """The example as it stands, but for its images, which need a registry."""
    run("kubectl", "label", "--overwrite", "namespace", namespace.name, "portwise.io/mtls=strict")
    text = (ROOT / f"config/examples/{example}.yaml").read_text()
    text = re.sub(r"image: .*", f"image: {TESTBED}", text)
    if reason == "sniffed":
        text = re.sub(r", appProtocol: \w+", "", text)
    namespace.kubectl("apply", "-f", "-", stdin=text)


def spoken(records, *ports):
    """The records of these ports' connections that have carried anything."""
    wanted = [it for it in records if int(it["destination"].rpartition(":")[2]) in ports]
    return [it for it in wanted if it["bytesFrom"]["client"]]


def test_zookeeper_forms_a_quorum_and_elects_again(home, reason):
    deploy(home, "zookeeper", reason)
    home.apply(client())
    home.ready("client")

    def mode(member):
        answer = home.exec("client", "peer", "say", f"{member}.zookeeper", 2181, "srvr")
        return "".join(re.findall(r"Mode: (\w+)", answer))

    def leader():
        modes = {mode(member): member for member in MEMBERS}
        assert set(modes) == {"leader", "follower"}
        return modes["leader"]

    def session(member, command):
        return home.exec(
            "client", *ZOOKEEPER.split(), "-server", f"{member}.zookeeper", *command.split()
        )

    home.rolled_out("statefulset/zookeeper")
    first = eventually(leader, seconds=120)
    session(first, "create /kept through-the-mesh")
    home.kubectl("delete", "pod", first)
    second = eventually(leader, seconds=120)
    assert "through-the-mesh" in eventually(lambda: session(first, "get /kept"))

    records = spoken(home.records("client"), 2181)
    for member in MEMBERS:
        records += spoken(home.records(member, "zookeeper"), 2181, 2888, 3888)
    assert {it["handling"] for it in records} == {"opaque"}
    assert all(it["peerIdentity"] for it in records)
    seen = {(it["direction"], it["observed"]) for it in records if it["reason"] == reason}
    for name in "zookeeper", "zookeeper-4lw", "zookeeper-election", "zookeeper-quorum":
        assert {("inbound", name), ("outbound", name)} <= seen, f"with {second} leading"
    # A member that has only just been given its address may be in no slice yet.
    assert {it["reason"] for it in records} <= {reason, "sniffed"}


def test_kafka_moves_messages_unchanged_beside_an_http_port(home, reason):
    deploy(home, "kafka", reason)
    home.apply(client())
    home.rolled_out("deployment/kafka")
    home.ready("client")
    assert eventually(lambda: home.exec("client", "curl", "-fsS", "http://kafka/")) == "kafka\n"
    assert home.exec("client", "bash", "-ec", ROUND_TRIP) == "100000\n"

    (broker,) = home.names("app=kafka")
    for name, box, web in ("client", "app", 80), (broker, "kafka", 8080):
        records, metrics = home.records(name, box), home.admin(name, "/metrics", box)
        kafka = {(verdict(it), it["observed"]) for it in spoken(records, 9092)}
        assert all(it["peerIdentity"] for it in spoken(records, 9092, web))
        assert kafka == {(f"opaque {reason}", "kafka")}
        assert {verdict(it) for it in spoken(records, web)} == {f"http1 {reason}"}
        # The readiness probes are not among them.
        assert metric(metrics, "http_requests_total", port=web, status=200) == 1
        assert metric(metrics, "http_requests_total", port=9092) == 0
        for side in "client", "server":
            assert metric(metrics, "bytes_total", port=9092, **{"from": side}) > 11_000_000
