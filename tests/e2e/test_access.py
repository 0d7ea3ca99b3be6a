"""AccessPolicies: verdicts, revocation, status, the schema, and the way from nothing to Enforce."""

import json
import re
import subprocess
import time

import pytest
from conftest import new_namespace
from load import Trace
from support import INJECT, PORTWISE, ROOT, container, eventually, metric, pod, port, run, service
from test_balancing import deployment, front
from test_examples import JAVA, deploy

QUICK = "printf '%s=3000\\n' default.api.timeout.ms request.timeout.ms >/tmp/quick"
LIST_TOPICS = f"{JAVA}.TopicCommand --command-config /tmp/quick --list --bootstrap-server"
OUTSIDER = {INJECT: "disabled"}


def policy(name, app, *rules, mode="Enforce"):
    spec = {"podSelector": {"matchLabels": {"app": app}}, "mode": mode, "rules": rules}
    head = {"apiVersion": "portwise.io/v1alpha1", "kind": "AccessPolicy"}
    return {**head, "metadata": {"name": name}, "spec": spec}


def rule(*sources, ports=None):
    return {"from": sources, **({"ports": ports} if ports else {})}


def callers(namespace, *accounts):
    """Starts a pod for each of these accounts, under its name."""
    for name in accounts:
        namespace.kubectl("create", "serviceaccount", name)
        namespace.apply(pod(name, container("sleep", "900"), serviceAccountName=name))


def tool(namespace, *arguments, **options):
    return run(PORTWISE, *arguments, "-n", namespace.name, **options).stdout


def hold(stack, namespace, client, host, number):
    command = ["kubectl", "-n", namespace.name, "exec", client, "-c", "app", "--"]
    command += ["peer", "hold", host, str(number)]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(process.kill)
    assert process.stdout.readline() == "open\n"
    return process


def test_each_caller_gets_its_verdict_on_each_port_and_revoking_cuts_it_off(meshed, stack):
    other = stack.enter_context(new_namespace())
    run("kubectl", "label", "namespace", other.name, f"{INJECT}=enabled")
    deploy(meshed, "kafka")
    callers(meshed, "api", "web")
    callers(other, "api", "report")
    app = container(
        *["peer", "serve", "echo=7", "greet=25", "http=8080", "grpc=50051"],
        env=[{"name": "LOG_CLIENTS", "value": "1"}],
        ports=[{"name": "web", "containerPort": 8080}],
        readinessProbe={"tcpSocket": {"port": 50051}, "periodSeconds": 1},
    )
    ports = port("echo", 7, "tcp"), port("mail", 25), port("web", 80, "http", targetPort=8080)
    meshed.apply(
        policy("db", "db"),
        pod("db", app, annotations={"portwise.io/mtls": "permissive"}),
        service("db", *ports, port("grpc", 50051, "kubernetes.io/h2c"), selector={"app": "db"}),
        *(pod(name, container("sleep", "900"), labels=OUTSIDER) for name in ("lb", "stranger")),
    )
    meshed.ready("db", "api", "web", "lb", "stranger")
    other.ready("api", "report")
    rules = [
        rule({"serviceAccount": "api"}),
        rule({"namespace": other.name}, ports=[25]),
        rule({"namespace": other.name, "serviceAccount": "report"}, ports=[7, 50051]),
        rule({"cidr": f"{meshed.ips('lb')[0]}/32"}, ports=["web"]),
    ]
    meshed.apply(policy("db", "db", *rules), policy("kafka", "kafka", rules[0]))
    host = f"db.{meshed.name}"
    eventually(lambda: meshed.exec("api", "peer", "say", host, 7, "hi") == "hi")

    def calls(home, client):
        fetch = "curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", f"http://{host}/"
        grpc = home.exec(client, "peer", "keep", "grpc", f"{host}:50051", stdin="1\n")
        return [
            home.exec(client, "peer", "say", host, 7, "hi"),
            home.exec(client, "peer", "say", host, 25, "").strip(),
            home.exec(client, *fetch, check=False),
            "".join(re.findall(r"StatusCode\.(\w+)", grpc)[:1]) or "OK",
        ]

    expected_at_server = set()
    for home, client, expected in [
        (meshed, "api", ["hi", "220 hi", "200", "OK"]),
        (meshed, "web", ["reset", "reset", "403", "PERMISSION_DENIED"]),
        (other, "api", ["reset", "220 hi", "403", "PERMISSION_DENIED"]),
        (other, "report", ["hi", "220 hi", "403", "OK"]),
        (meshed, "lb", ["reset", "reset", "200", "UNAVAILABLE"]),
        (meshed, "stranger", ["reset", "reset", "000", "UNAVAILABLE"]),
    ]:
        assert calls(home, client) == expected, client
        asked = "explain", "db", "--kubernetes", "-o=json", f"--from=pod/{home.name}/{client}"
        foretold = [it["access"] == "allowed" for it in json.loads(tool(meshed, *asked))["ports"]]
        assert foretold == [it in ("hi", "220 hi", "200", "OK") for it in expected], client
        address = home.ips(client)[0]
        each = zip((7, 25, 8080), foretold, strict=False)
        expected_at_server |= {f"{address} {number}" for number, is_allowed in each if is_allowed}
    accepted = re.findall("accepted (.*)", meshed.kubectl("logs", "db", "-c", "app").stdout)
    assert set(accepted) == expected_at_server

    web = f"spiffe://cluster.local/ns/{meshed.name}/sa/web"
    assert metric(meshed.admin("db", "/metrics"), "access_denials_total", peer_identity=web) >= 4
    assert metric(meshed.admin("web", "/metrics"), "endpoint_failures_total") == 0
    problems = "--problems", "--history", "--duration=0s"
    assert f"admits {meshed.name}/web from" in tool(meshed, "tap", "db", *problems)
    assert "access is denied" in tool(meshed, "tap", "web", *problems)

    meshed.rolled_out("deployment/kafka")
    script = f"{QUICK}; {LIST_TOPICS} kafka:9092 >&2 && echo works"
    eventually(lambda: meshed.exec("api", "bash", "-c", script) == "works\n")
    assert meshed.exec("web", "bash", "-c", script, check=False) == ""
    (broker,) = meshed.names("app=kafka")
    at_broker = [it for it in meshed.records(broker, "kafka") if it["peerIdentity"] == web]
    assert {(it["closeCause"], it["bytesFrom"]["client"]) for it in at_broker} == {
        ("access-denied", 0)
    }

    kept, revoked = hold(stack, meshed, "api", host, 7), hold(stack, other, "report", host, 7)
    meshed.apply(policy("db", "db", *rules[:2]))
    applied = time.monotonic()
    assert revoked.stdout.readline() == "reset\n"
    print(f"cut {time.monotonic() - applied:.3f} s after kubectl returned")
    assert kept.poll() is None
    assert [it["peerIdentity"][-6:] for it in meshed.records("db") if it["open"]] == ["sa/api"]


@pytest.mark.slow
def test_from_suggest_through_audit_to_enforce_no_request_fails(meshed):
    callers(meshed, "api", "late")
    meshed.apply(deployment("web", 2), front("web", "web", grpc="kubernetes.io/h2c"))
    meshed.rolled_out("deployment/web")
    meshed.ready("api", "late")
    eventually(lambda: meshed.exec("api", "curl", "-fsS", "http://web/"))
    trace = Trace(meshed, "api", "web")

    def suggested():
        items = json.loads(tool(meshed, "policy", "suggest", "-o=json"))["items"]
        return {it["metadata"]["name"]: it["spec"] for it in items}

    def row():
        return meshed.kubectl("get", "accesspolicy", "web-suggested").stdout.split()[8:13]

    def late_call():
        return meshed.exec("late", "curl", "-s", "-o/dev/null", "-w%{http_code}", "http://web/")

    wanted = policy("", "web", rule({"serviceAccount": "api"}, ports=[8080, 50051]), mode="Audit")
    eventually(lambda: suggested()["web-suggested"] == json.loads(json.dumps(wanted["spec"])))
    run("kubectl", "apply", "-f", "-", stdin=tool(meshed, "policy", "suggest"))
    eventually(lambda: row() == ["Audit", "2", "2", "True", "Audit"])
    assert json.loads(tool(meshed, "check", "--kubernetes", "-o=json")) == []

    assert late_call() == "200"
    servers = meshed.names("app=web")
    texts = [meshed.admin(name, "/metrics") for name in servers]
    audited = [it for text in texts for it in re.findall(r'denials_total.*sa/(\w+)".*audit', text)]
    assert audited == ["late"]
    tapped = (tool(meshed, "tap", it, "--problems", "--history", "--duration=0s") for it in servers)
    assert "it would be denied" in "".join(tapped)

    meshed.patch("accesspolicy/web-suggested", "/spec/mode", "Enforce")
    eventually(lambda: late_call() == "403")
    meshed.kubectl("rollout", "restart", "deployment/web")
    meshed.rolled_out("deployment/web")
    eventually(lambda: row() == ["Enforce", "2", "2", "True", "Enforced"])
    assert late_call() == "403"
    assert "web-suggested" not in suggested()
    trace.assert_no_failure()


def test_status_names_the_pods_that_do_not_enforce_and_a_mode_changes_live(meshed, stack):
    app = container("peer", "serve", "echo=7")
    labels = {"app": "db"}
    meshed.apply(
        pod("follows", app, labels=labels),
        pod("own", app, labels=labels, annotations={"portwise.io/mtls": "permissive"}),
        pod("skips", app, labels=labels, annotations={"portwise.io/skip-inbound-ports": "22"}),
        pod("bare", app, labels=labels | OUTSIDER),
        policy("db", "db", rule({"cidr": "0.0.0.0/0"}), rule({"serviceAccount": "nobody"})),
    )
    meshed.ready("follows", "own", "skips", "bare")

    def status():
        return meshed.get("accesspolicy", "db").get("status", {})

    eventually(lambda: status().get("selectedPods") == 4)
    gaps = [{"pod": "bare", "reason": "NoSidecar"}, {"pod": "skips", "reason": "SkippedPort"}]
    assert (status()["enforcingPods"], status()["notEnforcing"]) == (2, gaps)
    findings = json.loads(tool(meshed, "check", "--kubernetes", "-o=json"))
    assert [it["code"] for it in findings] == ["unknown-account", *["unenforced-policy"] * 2]

    def set_mode(value):
        mode = f"portwise.io/mtls={value}"
        run("kubectl", "annotate", "--overwrite", "namespace", meshed.name, mode)

    def say(name):
        return meshed.exec("bare", "peer", "say", meshed.ips(name)[0], 7, "hi")

    plaintext = hold(stack, meshed, "bare", meshed.ips("follows")[0], 7)
    set_mode("strict")
    assert plaintext.stdout.readline() == "reset\n"
    assert (say("follows"), say("own")) == ("reset", "hi")
    asked = "explain", "pod/follows:7", "--kubernetes", "--from=pod/bare"
    assert "denied: mutual TLS is strict" in tool(meshed, *asked)
    set_mode("stricct")
    set_mode("off")
    eventually(lambda: metric(meshed.admin("follows", "/metrics"), "mtls_needs_restart"))
    assert say("follows") == "reset"
    run("kubectl", "annotate", "namespace", meshed.name, "portwise.io/mtls-")
    eventually(lambda: say("follows") == "hi")


@pytest.mark.parametrize("validation", ["strict", "ignore"])
def test_the_schema_rejects_what_check_calls_an_error(chart, namespace, validation):
    for document in (ROOT / "tests/data/policies.yaml").read_text().split("\n---\n"):
        create = "create", "--dry-run=server", f"--validate={validation}", "-f", "-"
        applied = namespace.kubectl(*create, stdin=document, check=False)
        assert bool(applied.returncode) == ("# => error" in document), document + applied.stderr
