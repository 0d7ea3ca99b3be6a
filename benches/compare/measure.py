"""Gives the contenders short turns in shuffled order, so that noise falls on all alike."""

import random
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pods
import shapes
from contenders import MOST_CONNECTIONS, Contender, Mode, Setup, backend
from processes import (
    HOST,
    LOAD,
    OTHER_CORE,
    PROXY_CORE,
    Network,
    RunError,
    Target,
    pinned,
    resident_kibibytes,
    serving,
)
from workloads import Kind, Workload

DIRECT = "no proxy"
# Envoy and the floor are there for scale, and a turn of grpcio takes a second.
FEW_ROUNDS = 9

Turns = dict[str, list[dict[str, float]]]


@dataclass(frozen=True)
class Bench:
    contenders: list[Contender]
    folder: Path
    port_base: int
    rounds: int
    milliseconds: int

    def field(self, kind: Kind) -> list[Contender]:
        if kind == "access":
            return [it for it in self.contenders if it.policies or it.name == "portwise"]
        usual = [it for it in self.contenders if not it.policies]
        if kind in ("cpu", "latency"):
            return usual
        return [it for it in usual if it.binary or (it.name == "HAProxy" and kind != "pods")]

    def start_all(
        self, stack: ExitStack, field: list[Contender], mode: Mode, server: str, kind: Kind
    ) -> dict[str, Target]:
        """Starts the backends and the proxies of `field`."""
        if not (self.folder / "ca").exists():
            shapes.certificates(self.folder)
        if kind == "pods":
            direct = {DIRECT: self.start_pods(stack, None, mode, server)}
            return direct | {it.name: self.start_pods(stack, it, mode, server) for it in field}
        for ip in shapes.BACKENDS[: None if kind in ("balanced", "routed") else 1]:
            self.start_backend(stack, mode, server, ip, HOST)
        direct = {DIRECT: Target(f"127.0.0.1:{self.port_base}")}
        return direct | {it.name: self.start(stack, it, mode, kind) for it in field}

    def start_backend(
        self, stack: ExitStack, mode: Mode, server: str, ip: str, network: Network
    ) -> None:
        folder = self.folder / f"{ip}-{network.holder}"
        folder.mkdir(exist_ok=True)
        command = backend(server, Setup(mode, self.port_base, 0, folder), ip)
        stack.enter_context(serving(OTHER_CORE, command, self.port_base, ip, network))

    def setup(self, contender: Contender, mode: Mode) -> Setup:
        listen = self.port_base + 2 + 2 * self.contenders.index(contender)
        return Setup(mode, listen, self.port_base, self.folder)

    def start_pods(
        self, stack: ExitStack, contender: Contender | None, mode: Mode, server: str
    ) -> Target:
        pair = pods.link(stack)
        self.start_backend(stack, mode, server, pods.SERVER, pair.server)
        if contender and contender.binary:
            return pods.inject(stack, pair, contender.binary, self.setup(contender, mode))
        return Target(f"{pods.SERVER}:{self.port_base}", network=pair.client)

    def start(self, stack: ExitStack, contender: Contender, mode: Mode, kind: Kind) -> Target:
        setup = self.setup(contender, mode)
        is_pair = kind in ("mtls", "access")
        if kind in ("cpu", "latency"):
            commands = [(contender.command(setup), setup.listen)]
        elif contender.binary:
            more = [shapes.policy(number, setup.backend) for number in range(contender.policies)]
            more += [shapes.route(setup.backend)] if kind == "routed" else []
            commands = shapes.portwise(contender.binary, setup, is_pair, more)
        else:
            commands = shapes.haproxy(setup, is_pair, is_routed=kind == "routed")
        pids = [stack.enter_context(serving(PROXY_CORE, *it)) for it in commands]
        return Target(f"127.0.0.1:{setup.listen}", pids, setup.admin * contender.is_portwise)

    def turns(self, workload: Workload) -> Turns:
        """Each contender's turns, in the order of the rounds."""
        rounds = min(self.rounds, FEW_ROUNDS) if workload.protocol == "grpc" else self.rounds
        server = workload.server or workload.protocol
        with ExitStack() as stack:
            field = self.field(workload.kind)
            targets = self.start_all(stack, field, workload.mode, server, workload.kind)
            turns: Turns = {name: [] for name in targets}
            sent = dict.fromkeys(turns, 0.0)
            # Round 0 warms up.
            for number in range(rounds + 1):
                for name in random.sample(list(turns), len(turns)):
                    if name in (DIRECT, "Envoy") and number > FEW_ROUNDS:
                        continue
                    turn = self.turn(workload, targets[name])
                    sent[name] += turn["requests"] + turn.pop("warm_up")
                    turns[name] += [turn] if number else []
                print(".", end="", file=sys.stderr, flush=True)
            for name, target in targets.items():
                if target.admin:
                    check_count(workload, target, int(sent[name]))
        check_rate(workload, turns)
        return turns

    def turn(self, workload: Workload, target: Target) -> dict[str, float]:
        turn = workload.run(target, self.milliseconds)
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
            target = self.start_all(stack, [contender], mode, protocol, kind)[contender.name]
            hold(protocol, target, 1)
            at_rest = sum(map(resident_kibibytes, target.pids))
            loaded = hold(protocol, target, count)
        print(".", end="", file=sys.stderr, flush=True)
        return at_rest, (loaded - at_rest) / count


def hold(protocol: str, target: Target, count: int) -> int:
    """The proxy's RSS while `count` connections are open."""
    command = pinned(OTHER_CORE, [LOAD, "hold", protocol, target.address, str(count)])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout or not holder.stdout.readline():
            raise RunError(f"could not hold {count} connections")
        return sum(map(resident_kibibytes, target.pids))


def check_count(workload: Workload, target: Target, sent: int) -> None:
    """Fails unless portwise's metrics account for everything that was sent."""
    series, labels, each = {
        "http1": ("http_requests_total", 'status="200"', 1),
        "h2c": ("http_requests_total", 'status="200"', 1),
        "grpc": ("http_requests_total", 'grpc_status="0"', 1),
        "websocket": ("websocket_messages_total", 'from="server",kind="binary"', 1),
        "echo": ("bytes_total", 'from="server"', 128),
        "bulk": ("bytes_total", 'from="server"', 16 << 20),
        "greeting": ("bytes_total", 'from="server"', 11),
    }[workload.protocol]
    url = f"http://127.0.0.1:{target.admin}/metrics"
    lines = target.network.run("curl", "-fsS", "--noproxy", "*", url).splitlines()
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
