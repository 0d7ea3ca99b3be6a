"""Latency from pod to pod at fixed rates, and the cores and memory that the sidecars take."""

import json
import math
import random
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass

import pods
from contenders import Mode
from measure import Bench, check_count
from processes import (
    GOLOAD,
    Generator,
    Target,
    cpu_microseconds,
    resident_kibibytes,
)

Figures = dict[str, float]


@dataclass(frozen=True)
class Protocol:
    name: str
    title: str
    mode: Mode


PROTOCOLS = [Protocol("http1", "HTTP/1", "http1"), Protocol("grpc", "gRPC", "h2c")]
RATES = {f"rate-{rate}": rate for rate in (20, 200, 1000, 2000)}
# Each percentile, as the number of samples of which one lies beyond it.
PERCENTILES = {"p50": 2, "p99": 100, "p99.9": 1000}
# A percentile is given only if at least this many samples lie beyond it.
TAIL_SAMPLES = 10
CONNECTIONS, WARM_UP, ROUNDS = 16, 20, 10
# Lanes run together up to this many requests a second in all. Their requests are then at least
# 2.5 ms apart, so one has usually been answered before the next is sent.
SHARED_RATE = 400
# How long the generators have to read their schedule.
NOTICE_NANOSECONDS = 20_000_000


class Lane:
    """One protocol through one pair of pods, with a generator whose connections stay open."""

    def __init__(
        self, stack: ExitStack, protocol: Protocol, mesh: str, target: Target, rate: int
    ) -> None:
        self.protocol, self.mesh, self.target, self.rate = protocol, mesh, target, rate
        self.latencies: list[int] = []
        self.cpu = 0.0
        self.sent = CONNECTIONS * WARM_UP
        command = [GOLOAD, "pace", protocol.name, target.address, f"--rate={rate}"]
        command += [f"--connections={CONNECTIONS}", f"--warm-up={WARM_UP}"]
        self.generator = Generator(stack, target.network, command)
        self.generator.read_line()

    def schedule(self, start: int, requests: int) -> None:
        """`start` is when the first request is due, by `time.monotonic_ns`."""
        self.sent += requests
        self.generator.order(json.dumps({"start": start, "requests": requests}))

    def figures(self) -> Figures:
        samples = len(self.latencies)
        if self.target.admin:
            check_count(self.protocol.name, self.target, self.sent)
        return {
            "samples": samples,
            **percentiles(self.latencies),
            "cores": self.cpu / 1e6 / (samples / self.rate),
            "mebibytes": resident_kibibytes(self.target.pids) / 1024,
        }


def percentiles(latencies: list[int]) -> Figures:
    """The percentiles for which there are enough samples, by nearest rank."""
    slowest_first = sorted(latencies, reverse=True)
    beyond = {name: len(latencies) // one_in for name, one_in in PERCENTILES.items()}
    return {name: slowest_first[count] for name, count in beyond.items() if count >= TAIL_SAMPLES}


def send(lanes: list[Lane], requests: int) -> list[str]:
    """Runs these lanes at once, evenly interleaved, and returns each one's latencies as JSON."""
    start = time.monotonic_ns() + NOTICE_NANOSECONDS
    for place, lane in enumerate(lanes):
        lane.schedule(start + place * 10**9 // (lane.rate * len(lanes)), requests)
    return [lane.generator.read_line() for lane in lanes]


def take_turn(lanes: list[Lane], requests: int) -> None:
    # A sidecar may have closed its upstreams while other lanes ran, which a steady load prevents.
    send(lanes, CONNECTIONS)
    cpu_before = [cpu_microseconds(lane.target.pids) for lane in lanes]
    lines = send(lanes, requests)
    for lane, line, before in zip(lanes, lines, cpu_before, strict=True):
        lane.cpu += cpu_microseconds(lane.target.pids) - before
        lane.latencies += json.loads(line)


def measure(bench: Bench, rate: int, samples: int) -> dict[str, dict[str, Figures]]:
    """The figures of each protocol and mesh. A rate over 1,000 gets more samples."""
    requests = math.ceil(samples / ROUNDS) * math.ceil(rate / 1000)
    with ExitStack() as stack:
        lanes = []
        for protocol in PROTOCOLS:
            for mesh, contender in bench.meshes().items():
                target = bench.start_pods(
                    stack, contender, protocol.mode, protocol.name, pods.PODS_APART
                )
                lanes.append(Lane(stack, protocol, mesh, target, rate))
        together = max(1, SHARED_RATE // rate)
        for _ in range(ROUNDS):
            shuffled = random.sample(lanes, len(lanes))
            for first in range(0, len(shuffled), together):
                take_turn(shuffled[first : first + together], requests)
            print(".", end="", file=sys.stderr, flush=True)
        figures: dict[str, dict[str, Figures]] = {protocol.name: {} for protocol in PROTOCOLS}
        for lane in lanes:
            figures[lane.protocol.name][lane.mesh] = lane.figures()
    return figures
