"""Gives the contenders short turns in shuffled order, so that noise falls on all alike."""

import random
import statistics
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import shapes
from contenders import MOST_CONNECTIONS, Contender, Mode, Setup, backend
from processes import (
    LOAD,
    OTHER_CORE,
    PROXY_CORE,
    RunError,
    pinned,
    resident_kibibytes,
    serving,
)
from workloads import Kind, Workload

DIRECT = "no proxy"
# Envoy and the floor are there for scale, and no target refers to them.
ROUNDS_FOR_SCALE = 9

Turns = dict[str, list[dict[str, float]]]
# With its process ids.
Running = tuple[Setup, list[int]]


@dataclass(frozen=True)
class Bench:
    contenders: list[Contender]
    folder: Path
    port_base: int
    rounds: int
    milliseconds: int

    def start_backend(self, stack: ExitStack, mode: Mode, protocol: str, kind: Kind) -> None:
        for ip in shapes.BACKENDS[: None if kind in ("balanced", "routed") else 1]:
            (self.folder / ip).mkdir(exist_ok=True)
            command = backend(protocol, Setup(mode, self.port_base, 0, self.folder / ip), ip)
            stack.enter_context(serving(OTHER_CORE, command, self.port_base, ip))

    def field(self, kind: Kind) -> list[Contender]:
        if kind == "access":
            return [it for it in self.contenders if it.policies or it.name == "portwise"]
        is_open = kind in ("cpu", "latency")
        usual = [it for it in self.contenders if not it.policies]
        return [it for it in usual if is_open or it.binary or it.name == "HAProxy"]

    def start(self, stack: ExitStack, contender: Contender, mode: Mode, kind: Kind) -> Running:
        listen = self.port_base + 2 + 2 * self.contenders.index(contender)
        setup = Setup(mode, listen, self.port_base, self.folder)
        is_pair = kind in ("mtls", "access")
        if is_pair and not (self.folder / "ca").exists():
            shapes.certificates(self.folder)
        if kind in ("cpu", "latency"):
            commands = [(contender.command(setup), listen)]
        elif contender.binary:
            more = [shapes.policy(number, setup.backend) for number in range(contender.policies)]
            more += [shapes.route(setup.backend)] if kind == "routed" else []
            commands = shapes.portwise(contender.binary, setup, is_pair, more)
        else:
            commands = shapes.haproxy(setup, is_pair, is_routed=kind == "routed")
        return setup, [stack.enter_context(serving(PROXY_CORE, *it)) for it in commands]

    def turns(self, workload: Workload) -> Turns:
        """Each contender's turns, in the order of the rounds."""
        mode, kind = workload.mode, workload.kind
        with ExitStack() as stack:
            self.start_backend(stack, mode, workload.protocol, kind)
            running = {it.name: self.start(stack, it, mode, kind) for it in self.field(kind)}
            turns: Turns = {name: [] for name in [DIRECT, *running]}
            sent = dict.fromkeys(turns, 0.0)
            # Round 0 warms up.
            for number in range(self.rounds + 1):
                for name in random.sample(list(turns), len(turns)):
                    if name in (DIRECT, "Envoy") and number > ROUNDS_FOR_SCALE:
                        continue
                    turn = self.turn(workload, running.get(name))
                    sent[name] += turn["requests"] + turn.pop("warm_up")
                    turns[name] += [turn] if number else []
                print(".", end="", file=sys.stderr, flush=True)
            for it in self.field(kind):
                if it.is_portwise:
                    check_count(workload, running[it.name][0], int(sent[it.name]))
        check_rate(workload, turns)
        return turns

    def turn(self, workload: Workload, proxy: Running | None) -> dict[str, float]:
        port, pids = (proxy[0].listen, proxy[1]) if proxy else (self.port_base, [])
        turn = workload.run(port, pids, self.milliseconds)
        # The proxy is still closing the turn's connections.
        time.sleep(0.005)
        return {**turn, "cpu": turn["cpu"] / (turn["requests"] * workload.units_per_request)}

    def memory(self, contender: Contender) -> dict[str, float]:
        """RSS at rest in MiB, and KiB for each idle connection that has carried one request."""
        figures: dict[str, float] = {}
        cases: list[tuple[Mode, str, str]] = [
            ("http1", "http1", "HTTP/1"),
            ("tcp", "echo", "opaque"),
        ]
        for mode, protocol, title in cases:
            for count in (1000, min(10000, MOST_CONNECTIONS)):
                at_rest, each = self.idle(contender, mode, protocol, "cpu", count)
                figures.setdefault("Idle process, MiB", at_rest / 1024)
                figures[f"Idle {title} connection at {count:,}, KiB"] = each
        return figures

    def memory_of_shapes(self, contender: Contender) -> dict[str, float]:
        cases: list[tuple[Mode, str, Kind, str]] = [
            ("http1", "http1", "balanced", "Balanced HTTP/1"),
            ("h2c", "h2c", "balanced", "Balanced h2c"),
            ("http1", "http1", "mtls", "mTLS pair, HTTP/1"),
            ("tcp", "echo", "mtls", "mTLS pair, opaque"),
        ]
        return {
            title: self.idle(contender, mode, protocol, kind, 1000)[1]
            for mode, protocol, kind, title in cases
        }

    def idle(
        self, contender: Contender, mode: Mode, protocol: str, kind: Kind, count: int
    ) -> tuple[int, float]:
        """KiB at rest, and for each of `count` connections."""
        with ExitStack() as stack:
            self.start_backend(stack, mode, protocol, kind)
            setup, pids = self.start(stack, contender, mode, kind)
            hold(protocol, setup.listen, 1, pids)
            at_rest = sum(map(resident_kibibytes, pids))
            loaded = hold(protocol, setup.listen, count, pids)
        print(".", end="", file=sys.stderr, flush=True)
        return at_rest, (loaded - at_rest) / count


def hold(protocol: str, port: int, count: int, pids: list[int]) -> int:
    """The proxy's RSS while `count` connections are open."""
    command = pinned(OTHER_CORE, [LOAD, "hold", protocol, f"127.0.0.1:{port}", str(count)])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout or not holder.stdout.readline():
            raise RunError(f"could not hold {count} connections")
        return sum(map(resident_kibibytes, pids))


def check_count(workload: Workload, setup: Setup, sent: int) -> None:
    """Fails unless portwise's metrics account for everything that was sent."""
    series, labels, each = {
        "http1": ("http_requests_total", 'status="200"', 1),
        "h2c": ("http_requests_total", 'status="200"', 1),
        "websocket": ("websocket_messages_total", 'from="server",kind="binary"', 1),
        "echo": ("bytes_total", 'from="server"', 128),
        "bulk": ("bytes_total", 'from="server"', 16 << 20),
        "greeting": ("bytes_total", 'from="server"', 11),
    }[workload.protocol]
    with urllib.request.urlopen(f"http://127.0.0.1:{setup.admin}/metrics") as response:
        lines = response.read().decode().splitlines()
    wanted = (it for it in lines if it.startswith(f"portwise_{series}{{") and labels in it)
    counted = sum(int(line.split()[-1]) for line in wanted)
    # The probe that waited for the listener may have been greeted too.
    if counted - sent * each not in (0, each * (workload.protocol == "greeting")):
        raise RunError(f"{series} is {counted}, but {sent * each} were sent")


def check_rate(workload: Workload, turns: Turns) -> None:
    if "--rate" in workload.flags:
        for name, own in turns.items():
            rate = statistics.median(turn["requests"] / turn["seconds"] for turn in own)
            if rate < 0.95 * int(workload.flags.split()[-1]):
                raise RunError(f"{name} kept up only {rate:.0f} requests a second")
