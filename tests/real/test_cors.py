"""Chromium makes cross-origin requests through the CORS filter, to a server that knows no CORS."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from test_balanced import BASE, PORTWISE, running

PROXY = BASE + 3
PAGE = Path(__file__).with_name("cors.html")
RESULTS: queue.Queue[dict[str, str]] = queue.Queue()
Object = dict[str, Any]


class Handler(BaseHTTPRequestHandler):
    """Serves the page, takes its results, and answers any other request with its own line."""

    protocol_version = "HTTP/1.1"

    def answer(self) -> None:
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path == "/results":
            RESULTS.put(json.loads(sent))
        if self.path == "/slow":
            time.sleep(2)
        is_page = self.path.startswith("/page")
        body = PAGE.read_bytes() if is_page else f"{self.command} {self.path}".encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/html" if is_page else "text/plain")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "max-age=600")
            self.send_header("X-Total", "3")
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = do_OPTIONS = answer


@contextlib.contextmanager
def serving() -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def rules(origin: str) -> list[Object]:
    def cors(**more: object) -> Object:
        allowed = {"allowOrigins": [origin], "allowMethods": ["PUT"], "allowHeaders": ["*"]}
        return {"type": "CORS", "cors": {**allowed, **more}}

    def rule(path: str, match: Object | None = None, **more: object) -> Object:
        matches = [{"path": {"value": path}, **(match or {})}]
        backends = [{"name": "web", "port": 80}]
        return {"matches": matches, "filters": [cors()], "backendRefs": backends, **more}

    path = {"type": "ReplaceFullPath", "replaceFullPath": "/cart?from=moved"}
    redirect = {"type": "RequestRedirect", "requestRedirect": {"statusCode": 307, "path": path}}
    return [
        rule("/simple"),
        rule("/cached"),
        rule("/cart", {"method": "PUT"}),
        rule("/beta", {"headers": [{"name": "X-Beta", "value": "yes"}]}),
        rule("/account", filters=[cors(allowCredentials=True, exposeHeaders=["*"])]),
        rule("/slow", timeouts={"request": "200ms"}),
        rule("/empty", backendRefs=[{"name": "empty", "port": 80}]),
        rule("/flawed", filters=[cors(), {"type": "ExtensionRef"}]),
        rule("/moved", filters=[redirect, cors()], backendRefs=[]),
    ]


def objects(backend: int, origin: str) -> list[Object]:
    port = {"name": "web", "appProtocol": "http"}
    services = [
        {"kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{**port, "port": 80}]}}
        for name in ["web", "empty"]
    ]
    endpoints = {
        "kind": "EndpointSlice",
        "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": "web"}},
        "endpoints": [{"addresses": ["127.0.0.1"]}],
        "ports": [{**port, "port": backend}],
    }
    parent = {"group": "", "kind": "Service", "name": "web", "port": 80}
    route = {
        "apiVersion": "gateway.networking.k8s.io/v1",
        "kind": "HTTPRoute",
        "metadata": {"name": "web"},
        "spec": {"parentRefs": [parent], "rules": rules(origin)},
    }
    return [*services, endpoints, route]


def browse(url: str, profile: Path) -> dict[str, str]:
    command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    command += [f"--user-data-dir={profile}", url]
    with subprocess.Popen(command, start_new_session=True) as browser:
        try:
            return RESULTS.get(timeout=120)
        finally:
            os.killpg(browser.pid, signal.SIGKILL)


def test_a_page_can_read_all_that_its_route_allows(tmp_path: Path) -> None:
    with serving() as page, serving() as backend:
        origin = f"http://127.0.0.1:{page}"
        manifest = tmp_path / "web.json"
        manifest.write_text(json.dumps({"kind": "List", "items": objects(backend, origin)}))
        proxy = [PORTWISE, "run", "--manifests", manifest, "--forward", f"{PROXY}=web:80"]
        with running(proxy, PROXY):
            results = browse(f"{origin}/page?proxy={PROXY}&backend={backend}", tmp_path / "profile")
    assert results == {
        "no proxy": "blocked",
        "simple": "200 GET /simple",
        "cached": "200 GET /cached",
        "by method": "200 PUT /cart",
        "other method": "blocked",
        "by header": "200 GET /beta",
        "credentials": "200 GET /account 3",
        "timeout": "504",
        "no endpoint": "503",
        "invalid rule": "500",
        "redirect": "200 PUT /cart?from=moved",
    }
