"""What is sent, and how one turn of it is run."""

import json
import re
from dataclasses import dataclass
from typing import Literal

from contenders import Mode
from processes import LOAD, RunError, cpu_microseconds, output

# "balanced", "routed" and "mtls" compare CPU time too, but with HAProxy alone, and "access" with
# no policy.
Kind = Literal["cpu", "latency", "balanced", "routed", "mtls", "access"]


@dataclass(frozen=True)
class Workload:
    key: str
    title: str
    mode: Mode
    protocol: str
    flags: str
    kind: Kind = "cpu"
    # What the CPU time is divided by, and how many of those one request is.
    unit: str = "request"
    units_per_request: float = 1
    # A number of requests for h2load to send, in place of our own generator.
    h2load: int = 0

    def run(self, port: int, pids: list[int], milliseconds: int) -> dict[str, float]:
        """One turn: its `requests`, those sent as `warm_up` before it, its `seconds`, the `cpu`
        microseconds of `pids`, and from our own generator `p50` and `p99`."""
        if self.h2load:
            return self.run_h2load(port, pids)
        command = [LOAD, "run", self.protocol, f"127.0.0.1:{port}", *self.flags.split()]
        command += [f"--milliseconds={milliseconds}", *(f"--cpu-of={pid}" for pid in pids)]
        turn: dict[str, float] = json.loads(output(command))
        return turn

    def run_h2load(self, port: int, pids: list[int]) -> dict[str, float]:
        url, before = f"http://127.0.0.1:{port}/item", cpu_microseconds(pids)
        text = output(["h2load", "-n", str(self.h2load), *self.flags.split(), url])
        cpu = cpu_microseconds(pids) - before
        rate = re.search(r"finished in \S+ ([\d.]+) req/s", text)
        if not rate or f"status codes: {self.h2load} 2xx" not in text:
            raise RunError(f"h2load saw errors:\n{text}")
        seconds = self.h2load / float(rate[1])
        return {"requests": self.h2load, "warm_up": 0, "seconds": seconds, "cpu": cpu}


# fmt: off
WORKLOADS = [
    Workload("http1", "HTTP/1, 64 connections", "http1", "http1", "--connections 64"),
    Workload("http1-body", "HTTP/1, 4 KiB request bodies", "http1", "http1",
             "--connections 64 --body 4096"),
    Workload("h2c", "h2c, 8 connections of 32 streams", "h2c", "h2c",
             "--connections 8 --streams 32"),
    Workload("h2c-h2load", "h2c, 8 of 32, constant headers (h2load)", "h2c", "h2c",
             "-c 8 -m 32", h2load=6000),
    Workload("h2c-single", "h2c, 64 connections of 1 stream", "h2c", "h2c", "--connections 64"),
    Workload("websocket", "WebSocket echo", "websocket", "websocket", "--connections 64"),
    Workload("opaque", "Opaque, small messages", "tcp", "echo", "--connections 64"),
    Workload("bulk", "Opaque, bulk", "bulk", "bulk", "", unit="MiB", units_per_request=16),
    Workload("connect", "New connection per request, opaque", "tcp", "echo",
             "--connections 16 --reconnect"),
    Workload("connect-http1", "New connection per request, HTTP/1", "unpooled", "http1",
             "--connections 16 --reconnect"),
    Workload("connect-pooled", "The same, with peers that pool upstreams", "http1", "http1",
             "--connections 16 --reconnect"),
    Workload("balanced-http1", "Balanced HTTP/1, 64 connections", "http1", "http1",
             "--connections 64 --warm-up 20", "balanced"),
    Workload("balanced-h2c", "Balanced h2c, 8 connections of 32 streams", "h2c", "h2c",
             "--connections 8 --streams 32", "balanced"),
    Workload("balanced-h2load", "Balanced h2c, 8 of 32, constant headers (h2load)", "h2c", "h2c",
             "-c 8 -m 32", "balanced", h2load=6000),
    Workload("routed-http1", "Balanced HTTP/1 with a header filter and a timeout", "http1", "http1",
             "--connections 64 --warm-up 20", "routed"),
    Workload("routed-h2c", "Balanced h2c with a header filter and a timeout", "h2c", "h2c",
             "--connections 8 --streams 32", "routed"),
    Workload("mtls-http1", "mTLS pair, HTTP/1, 64 connections", "http1", "http1",
             "--connections 64", "mtls"),
    Workload("mtls-h2c", "mTLS pair, h2c, 8 connections of 32 streams", "h2c", "h2c",
             "--connections 8 --streams 32", "mtls"),
    Workload("mtls-opaque", "mTLS pair, opaque, small messages", "tcp", "echo",
             "--connections 64", "mtls"),
    Workload("mtls-connect", "mTLS pair, a handshake per request", "tcp", "echo",
             "--connections 16 --reconnect", "mtls"),
    Workload("access", "mTLS pair, a handshake per request", "tcp", "echo",
             "--connections 16 --reconnect", "access"),
    Workload("latency", "HTTP/1, one connection", "http1", "http1", "", "latency"),
    Workload("latency-rate", "HTTP/1, 4,000 requests a second", "http1", "http1",
             "--connections 16 --rate 4000", "latency"),
    Workload("first-byte", "Connect to a server's first byte", "tcp", "greeting",
             "--reconnect", "latency"),
]
# fmt: on
