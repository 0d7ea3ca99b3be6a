"""Balanced h2c under load, against nginx, Go and Node at their defaults, and the same directly."""

import contextlib
import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PEERS = ROOT / "tests/real/h2c"
PORTWISE = os.environ.get("PORTWISE", ROOT / "target/debug/portwise")
REQUESTS = int(os.environ.get("REQUESTS", "12000"))
BASE = int(os.environ.get("PORT_BASE", "21000")) + 420
ENDPOINTS = [BASE, BASE + 1]
PROXY = BASE + 2
NGINX = """
daemon off; master_process off; pid {folder}/{port}.pid; events {{}}
http {{
  access_log off; {paths}
  server {{
    listen 127.0.0.1:{port} http2; root {folder};
    location /large {{}}
    location / {{ return 200 "hello\\n"; }}
  }}
}}
"""


@contextlib.contextmanager
def running(command, port):
    process = subprocess.Popen([str(word) for word in command])
    try:
        deadline = time.monotonic() + 30
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


def server_command(name, folder, port):
    if name == "go":
        return [ROOT / "target/tools/go-peer", "serve", port]
    if name == "node":
        return ["node", PEERS / "peer.js", "serve", port]
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    paths = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "large").write_bytes(bytes(300_000))
    config = folder / f"{port}.conf"
    config.write_text(NGINX.format(folder=folder, port=port, paths=paths))
    return ["/usr/sbin/nginx", "-e", "stderr", "-c", config]


def endpoint_slice(port):
    return {
        "kind": "EndpointSlice",
        "metadata": {"name": f"web-{port}", "labels": {"kubernetes.io/service-name": "web"}},
        "endpoints": [{"addresses": ["127.0.0.1"]}],
        "ports": [{"name": "web", "port": port, "appProtocol": "kubernetes.io/h2c"}],
    }


@pytest.fixture(scope="module", params=["nginx", "go", "node"])
def folder(request, tmp_path_factory):
    """Starts two servers of one kind, and the proxy in front of them."""
    folder = tmp_path_factory.mktemp(request.param)
    manifest = folder / "web.json"
    manifest.write_text(json.dumps({"kind": "List", "items": list(map(endpoint_slice, ENDPOINTS))}))
    proxy = [PORTWISE, "run", "--manifests", manifest, "--forward", f"{PROXY}=web:web"]
    with contextlib.ExitStack() as stack:
        for port in ENDPOINTS:
            stack.enter_context(running(server_command(request.param, folder, port), port))
        stack.enter_context(running(proxy, PROXY))
        yield folder


def h2load(port, requests, *options):
    """Returns how many of the requests were answered with 200."""
    command = ["h2load", f"-n{requests}", "-N30", *options, f"http://127.0.0.1:{port}/"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    succeeded = re.search(r"(\d+) succeeded", output)
    assert succeeded, output
    return int(succeeded[1])


@pytest.mark.parametrize("size", [0, 300, 200_000])
def test_no_request_fails_under_load(folder, size):
    (folder / "body").write_bytes(os.urandom(size))
    options = ["-c4", "-m32", *([f"-d{folder}/body"] if size else [])]
    requests = REQUESTS // 20 if size > 100_000 else REQUESTS
    # h2load gives up a connection at its GOAWAY, so directly nginx answers only 1,000 on each.
    direct = h2load(ENDPOINTS[0], requests, *options)
    balanced = h2load(PROXY, requests, *options)
    print(f"{folder.name}, {size} bytes, of {requests}: {direct} directly, {balanced} balanced")
    assert direct > 0
    assert balanced == requests


def test_clients_that_misbehave_cost_the_others_nothing(folder):
    (folder / "upload").write_bytes(bytes(8 << 20))
    for port in [ENDPOINTS[0], PROXY]:
        url = f"http://127.0.0.1:{port}"
        curl = ["curl", "-so/dev/null", "--http2-prior-knowledge", "--max-time", "3"]
        cookie = ["-H", f"cookie: a={'b' * 20_000}", url]
        unread = ["-T", str(folder / "upload"), f"{url}/unread"]
        offenders = [subprocess.Popen(curl + unread) for _ in range(4)]
        for _ in range(4):
            offenders += [subprocess.Popen(curl + cookie) for _ in range(2)]
            assert h2load(port, 800, "-c2", "-m8") == 800
        for offender in offenders:
            offender.wait()


def test_hundreds_of_bodies_at_once_pass_between_stock_clients_and_servers(folder):
    """Go's client uploads them all at once. Node's asks for all, and reads one after another."""
    for port in [ENDPOINTS[0], PROXY]:
        url = f"http://127.0.0.1:{port}"
        subprocess.run([ROOT / "target/tools/go-peer", "upload", url], check=True, timeout=120)
        subprocess.run(["node", PEERS / "peer.js", "download", url], check=True, timeout=120)
