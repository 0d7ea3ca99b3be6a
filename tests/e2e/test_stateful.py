"""Servers that act on their clients' addresses, at their defaults, in strict mode.

PORTWISE_CONTROL=1 runs the same with no sidecars.
"""

import json
import os

import pytest
from support import INJECT, container, eventually, pod, port, run, service

POSTGRES = "/usr/lib/postgresql/15/bin"


@pytest.fixture
def strict(meshed):
    setting = (
        f"{INJECT}=disabled" if "PORTWISE_CONTROL" in os.environ else "portwise.io/mtls=strict"
    )
    run("kubectl", "label", "--overwrite", "namespace", meshed.name, setting)
    return meshed


def shell(script, **more):
    return container("sh", "-c", script, **more)


def test_postgres_trusts_its_own_pod_and_asks_others_for_a_password(strict):
    rules = "host all all samehost trust\\nhost all all all scram-sha-256\\n"
    script = (
        f"{POSTGRES}/initdb -D /tmp/db -U postgres && printf '{rules}' >/tmp/db/pg_hba.conf && "
        f"exec {POSTGRES}/postgres -D /tmp/db -k /tmp -h '*'"
    )
    strict.apply(
        pod("db", shell(script, securityContext={"runAsUser": 65534})),
        pod("client", container("sleep", "600")),
        service("db", port("sql", 5432), selector={"app": "db"}),
    )
    strict.ready("db", "client")

    def query(client, host):
        psql = f"{POSTGRES}/psql -w -At -U postgres -h {host} -c 'select 42' 2>&1 || true"
        return strict.exec(client, "sh", "-c", psql)

    eventually(lambda: query("db", strict.ips("db")[0]) == "42\n")
    for host in "db", *strict.ips("db"):
        answer = eventually(lambda host=host: (text := query("client", host)) and text)
        assert answer != "42\n"
        eventually(lambda host=host: "no password supplied" in query("client", host))


@pytest.mark.slow
def test_redis_with_a_replica_and_sentinel_stays_healthy_and_fails_over(strict):
    redis = "redis-server --protected-mode no --dir /tmp --repl-diskless-sync-delay 0"
    strict.apply(pod("first", shell(f"{redis} & exec sleep 600")))
    strict.ready("first")
    first = strict.ips("first")[0]
    watch = f"sentinel monitor main {first} 6379 1\\nsentinel down-after-milliseconds main 3000\\n"
    strict.apply(
        pod("second", shell(f"exec {redis} --replicaof {first} 6379")),
        pod("sentinel", shell(f"printf '{watch}' >/tmp/s && exec redis-server /tmp/s --sentinel")),
    )
    strict.ready("second", "sentinel")
    second = strict.ips("second")[0]

    def ask(*words):
        return strict.exec("sentinel", "redis-cli", *words).split()

    eventually(lambda: f"slave0:ip={second}," in " ".join(ask("-h", first, "info", "replication")))
    replicas = eventually(
        lambda: (said := ask("-p", 26379, "sentinel", "replicas", "main")) and "ok" in said and said
    )
    assert [word for word in replicas if word.endswith(":6379")] == [f"{second}:6379"]
    assert ask("-h", first, "set", "key", "1") == ["OK"]
    eventually(lambda: ask("-h", second, "get", "key") == ["1"])

    strict.exec("first", "redis-cli", "shutdown", "nosave")
    eventually(lambda: ask("-p", 26379, "sentinel", "get-master-addr-by-name", "main")[0] == second)
    assert ask("-h", second, "incr", "key") == ["2"]


@pytest.mark.slow
def test_three_nats_servers_heal_after_a_restart(strict):
    names = "a", "b", "c"
    flags = "-m 8222 --cluster_name test --cluster nats://0.0.0.0:6222 --routes nats://seed:6222"

    def server(name):
        return pod(name, container("nats-server", *flags.split()))

    def is_whole():
        url = "http://127.0.0.1:8222/routez"
        each = [json.loads(strict.exec(name, "curl", "-fsS", url)) for name in names]
        live = {server["server_id"] for server in each}
        peers = ({route["remote_id"] for route in server["routes"]} for server in each)
        return all(len(others & live) == 2 for others in peers)

    strict.apply(service("seed", port("routes", 6222), selector={"app": "a"}), *map(server, names))
    strict.ready(*names)
    eventually(is_whole)
    strict.kubectl("delete", "pod", "b")
    strict.apply(server("b"))
    strict.ready("b")
    eventually(is_whole)
