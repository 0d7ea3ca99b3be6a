"""`portwise run --kubernetes` against the real API server."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import threading

import peer
import pytest
from conftest import new_namespace
from process import Proxy
from support import (
    HERE,
    PORTWISE,
    container,
    endpoint_slice,
    eventually,
    join,
    pod,
    port,
    run,
    service,
    verdict,
)

pytestmark = pytest.mark.on_node
NODE = "10.200.0.1"


class Link:
    """The way to the API server, which can be cut, or go quiet without a word."""

    def __init__(self, folder):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.is_up, self.sockets, self.muted = True, [], set()
        self.kubeconfig = kubeconfig(folder, server=self.listener.getsockname()[1])
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            client = self.listener.accept()[0]
            with contextlib.suppress(OSError):
                if self.is_up:
                    server = socket.create_connection(("127.0.0.1", 6443))
                    self.sockets += [client, server]
                    for ends in (client, server), (server, client):
                        threading.Thread(target=self.copy, args=ends, daemon=True).start()
                    continue
            client.close()

    def copy(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and source not in self.muted:
                sink.sendall(data)
            if source not in self.muted:
                sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.is_up = False
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def kubeconfig(folder, server=6443, token=None):
    config = json.loads(run("kubectl", "config", "view", "--raw", "-o", "json").stdout)
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{server}"
    if token:
        config["users"][0]["user"] = {"token": token}
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


def connect(listener):
    connection = http.client.HTTPConnection(listener, timeout=10)
    request(connection)
    return connection


def request(connection):
    connection.request("GET", "/")
    assert json.load(connection.getresponse())["server"]


def record_of(proxy, connection):
    client = join(*connection.sock.getsockname()[:2])
    return next(it for it in reversed(proxy.records()) if it["client"] == client)


def next_verdict(proxy, listener=0):
    with contextlib.closing(connect(proxy.listeners[listener])) as connection:
        return verdict(record_of(proxy, connection))


@pytest.fixture
def web(namespace):
    """A selectorless Service, with a slice that leads to a server in this process."""
    with peer.start("http", NODE, 0) as server:
        number = server.server_address[1]
        namespace.apply(
            service("web", port("web", 80)),
            endpoint_slice("web", NODE, port("web", number, "http")),
        )
        yield join(NODE, number)
        server.shutdown()


def test_a_change_governs_new_connections_and_leaves_open_ones(namespace, web, stack):
    proxy = stack.enter_context(Proxy("--kubernetes", f"--forward=0=web.{namespace.name}:80"))
    earlier = connect(proxy.ready().listeners[0])
    for value, wanted in [
        ("tcp", "opaque declared"),
        (None, "http1 sniffed"),
        ("http", "http1 declared"),
    ]:
        namespace.patch("endpointslice/web", "/ports/0/appProtocol", value)
        eventually(lambda wanted=wanted: next_verdict(proxy) == wanted, seconds=1)
        request(earlier)
        assert verdict(record_of(proxy, earlier)) == "http1 declared"


@pytest.mark.parametrize("restart", [False, True], ids=["unreachable", "restarted"])
def test_a_slice_deleted_in_an_outage_is_gone_afterwards(namespace, web, stack, tmp_path, restart):
    link = Link(tmp_path)
    flags = "--kubernetes", f"--kubeconfig={link.kubeconfig}", f"--forward=0={web}"
    proxy = stack.enter_context(Proxy(*flags)).ready()
    stop = tmp_path / "stop"
    command = [sys.executable, HERE / "peer.py", "load", f"http://{proxy.listeners[0]}/", stop]
    load = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    stack.callback(stop.touch)

    link.cut()
    namespace.kubectl("delete", "endpointslice/web")
    if restart:
        # It forgets its history, so the watches cannot go on and get a 410.
        run(HERE / "cluster", "restart-api")
    eventually(lambda: proxy.metric("discovery_errors_total") >= 4)
    eventually(lambda: proxy.metric("discovery_age_seconds") > 2)
    assert next_verdict(proxy) == "http1 declared"
    assert proxy.get("/ready") == "ready\n"

    link.is_up = True
    eventually(lambda: next_verdict(proxy) == "http1 sniffed")
    for resource in "services", "endpointslices":
        proxy.logged(f"watching {resource} again")
    # The two come back at moments of their own, and a quiet watch is heard from every 15 s.
    eventually(lambda: proxy.metric("discovery_age_seconds") < 15)
    assert (proxy.metric("discovery_syncs_total") > 2) == restart
    assert proxy.metric("discovery_errors_total") < 30, "there is no backoff"
    stop.touch()
    assert list(json.loads(load.communicate()[0])) == ["200"]


def test_a_silent_watch_is_noticed(namespace, web, stack, tmp_path):
    link = Link(tmp_path)
    flags = "--kubernetes", f"--kubeconfig={link.kubeconfig}", f"--forward=0={web}"
    proxy = stack.enter_context(Proxy(*flags)).ready()
    link.muted.update(link.sockets)
    namespace.patch("endpointslice/web", "/ports/0/appProtocol", "tcp")
    assert next_verdict(proxy) == "http1 declared"
    proxy.logged("cannot watch endpointslices: the API server has said nothing for 20s")
    eventually(lambda: next_verdict(proxy) == "opaque declared")


def test_nothing_is_guessed_before_the_first_sync(web, stack, tmp_path):
    link = Link(tmp_path)
    link.cut()
    flags = "--kubernetes", f"--kubeconfig={link.kubeconfig}", f"--forward=0={web}"
    proxy = stack.enter_context(Proxy(*flags))
    proxy.logged("cannot list services")
    assert proxy.get("/ready") == "waiting for the first sync\n"
    assert next_verdict(proxy) == "opaque discovery-unavailable"
    link.is_up = True
    assert next_verdict(proxy.ready()) == "http1 declared"


def test_every_shape_of_service(namespace, stack):
    selector = {"app": "web"}
    for name, number in ("a", 8081), ("b", 8082):
        ports = [{"name": "named", "containerPort": number}]
        app = container("peer", "serve", f"http={number}", "http=9000", ports=ports)
        namespace.apply(pod(name, app, labels=selector))
    dual = {"ipFamilyPolicy": "RequireDualStack"}
    namespace.apply(
        service("named", port("p", 80, "http", targetPort="named"), selector=selector, **dual),
        service("headless", port("p", 9000, "tcp"), selector=selector, clusterIP="None"),
        service("podless", port("p", 80, "kubernetes.io/h2c"), selector={"app": "none"}),
        service("bare", port("p", 80, "kafka"), port("dns", 53, "dns", protocol="UDP")),
    )
    namespace.ready("a", "b")
    (a4, a6), (b4, b6) = namespace.ips("a"), namespace.ips("b")
    flags = "--forward=0=named:80", "--forward=[::1]:0=named:p", "--forward=0=headless:9000"
    proxy = stack.enter_context(Proxy("--kubernetes", "-n", namespace.name, *flags)).ready()

    def shapes():
        return {
            target.split(".")[0]: (
                verdict(row),
                len(row["clusterIPs"]),
                {it["address"] for it in row["endpoints"] if it["ready"]},
            )
            for target, row in proxy.ports().items()
        }

    named = {join(a4, 8081), join(a6, 8081), join(b4, 8082), join(b6, 8082)}
    wanted = {
        "named": ("http1 declared", 2, named),
        "headless": ("opaque declared", 0, {join(a4, 9000), join(b4, 9000)}),
        "podless": ("h2c declared", 1, set()),
        "bare": ("opaque declared", 1, set()),
    }
    eventually(lambda: shapes() == wanted)
    for listener in 0, 0, 1, 1:
        assert eventually(lambda at=listener: next_verdict(proxy, at)) == "http1 declared"
    assert {it["destination"] for it in proxy.records() if it["requests"]} <= named
    assert any(it["destination"].startswith("[") for it in proxy.records())
    assert eventually(lambda: next_verdict(proxy, 2)) == "opaque declared"


def test_chosen_namespaces_and_files_share_one_catalog(stack, tmp_path):
    first, second, other = (stack.enter_context(new_namespace()) for _ in range(3))
    for each in first, second, other:
        each.apply(service("app", port("p", 80, "mystery")))
    (tmp_path / "file.json").write_text(json.dumps(service("filed", port("p", 80, "http"))))
    flags = "--kubernetes", f"--namespace={first.name},{second.name}", f"--manifests={tmp_path}"
    proxy = stack.enter_context(Proxy(*flags)).ready()
    targets = {f"app.{first.name}:80", f"app.{second.name}:80", "filed.default:80"}
    assert set(proxy.ports()) == targets
    proxy.logged(f'Service {first.name}/app: appProtocol "mystery" is not a known protocol')
    first.kubectl("delete", "service/app")
    (tmp_path / "file.json").unlink()
    eventually(lambda: set(proxy.ports()) == {f"app.{second.name}:80"})


@pytest.mark.slow
def test_a_missing_permission_names_its_verb_and_resource(namespace, tmp_path):
    token = namespace.kubectl("create", "token", "default").stdout.strip()
    command = PORTWISE, "run", "--kubernetes", "--admin=0", "-n", namespace.name, "--kubeconfig"

    def grant(verbs, resource):
        name, account = f"{verbs[:4]}-{resource}", f"--serviceaccount={namespace.name}:default"
        namespace.kubectl("create", "role", name, f"--verb={verbs}", f"--resource={resource}")
        namespace.kubectl("create", "rolebinding", name, f"--role={name}", account)

    def fails_with(message, token=token):
        done = run(*command, kubeconfig(tmp_path, token=token), check=False, timeout=20)
        return done.returncode == 1 and message in done.stderr

    grant("list,watch", "services")
    eventually(
        lambda: fails_with(f"no permission to list endpointslices in namespace {namespace.name}")
    )
    grant("list", "endpointslices")
    eventually(lambda: fails_with("no permission to watch endpointslices"))
    assert fails_with("Unauthorized (status 401)", token="wrong")
