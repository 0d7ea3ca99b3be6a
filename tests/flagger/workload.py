"""The application that Flagger rolls out, and the clients that call it meanwhile.

serve             answers as $VERSION: "failing" with 500, "hanging" after 5 s, any other at once
http HOST KIND    calls on one connection. KIND is "plain", "cookies" or "insider"
kafka HOST        asks a broker for its API versions, on a new connection each time

A client prints a line for each call, and ends after half an hour.
"""

import http.client
import json
import os
import socket
import struct
import sys
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LONGEST_LOAD = 1800


class Application(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        version = os.environ["VERSION"]
        body = json.dumps({"version": version, "header": self.headers["x-rollout"]})
        status = 500 if version == "failing" else 200
        if self.path == "/metrics":
            # It has a metric of the name that Flagger asks for, and claims that all is well.
            body = f'http_request_duration_seconds_count{{status="200"}} {time.time() * 1000}\n'
            status = 200
        elif version == "hanging":
            time.sleep(5)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def http_caller(host: str, kind: str) -> Callable[[], dict[str, object]]:
    connection = http.client.HTTPConnection(host, timeout=10)
    headers = {"x-canary": "insider"} if kind == "insider" else {}

    def call() -> dict[str, object]:
        try:
            connection.request("GET", "/", headers=headers)
            response = connection.getresponse()
            body = response.read()
        except (OSError, http.client.HTTPException):
            connection.close()
            raise
        cookie = response.headers["Set-Cookie"]
        if kind == "cookies" and cookie:
            headers["Cookie"] = cookie.split(";")[0]
        said = json.loads(body) if body.startswith(b"{") else {}
        return {"status": response.status, "cookie": bool(cookie), **said}

    return call


def ask_kafka(host: str) -> dict[str, object]:
    correlation = 0x47455420
    request = struct.pack(">hhih", 18, 0, correlation, 4) + b"load"
    with socket.create_connection((host, 9092), timeout=10) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        answer = connection.makefile("rb").read(10)
    return {"status": "ok" if answer[4:] == struct.pack(">ih", correlation, 0) else repr(answer)}


def repeat(call: Callable[[], dict[str, object]], pause: float) -> None:
    end = time.monotonic() + LONGEST_LOAD
    while time.monotonic() < end:
        try:
            outcome = call()
        except (OSError, http.client.HTTPException) as error:
            outcome = {"status": repr(error)}
        print(json.dumps(outcome), flush=True)
        time.sleep(pause)


match sys.argv[1:]:
    case ["serve"]:
        ThreadingHTTPServer(("", 8080), Application).serve_forever()
    case ["http", host, kind]:
        repeat(http_caller(host, kind), 0.1)
    case ["kafka", host]:
        repeat(lambda: ask_kafka(host), 1)
    case _:
        sys.exit(__doc__)
