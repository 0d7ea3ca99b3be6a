"""Starts programs on a chosen core, and reads what they cost."""

import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LOAD = os.environ.get("LOAD") or str(ROOT / "target/release/examples/load")
GOLOAD = str(ROOT / "target/goload")
# The longest turn of all has 5,000 requests, at 20 a second.
LONGEST_WAIT_SECONDS = 300
CORES = sorted(os.sched_getaffinity(0))
PROXY_CORE, OTHER_CORE = CORES[-1], CORES[0]


class RunError(Exception):
    """The comparison cannot be trusted, and stops."""


@dataclass(frozen=True)
class Network:
    """The network namespace of a process, or else this one."""

    holder: int | None = None

    def command(self, command: Sequence[str]) -> list[str]:
        return [*(("nsenter", f"--target={self.holder}", "--net") if self.holder else ()), *command]

    def run(self, *command: str) -> str:
        """Runs a program to its end, beside the generator."""
        done = subprocess.run(
            pinned(OTHER_CORE, self.command(command)),
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        if done.returncode:
            raise RunError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def is_listening(self, port: int, ip: str) -> bool:
        if self.holder:
            return bool(self.run("ss", "--no-header", "--tcp", "--listening", f"sport = {port}"))
        with socket.socket() as probe:
            return probe.connect_ex((ip, port)) == 0


HOST = Network()


@dataclass(frozen=True)
class Target:
    """Where a generator calls, and the proxies on its way."""

    address: str
    pids: Sequence[int] = ()
    # The admin port of the first, if that is portwise.
    admin: int = 0
    network: Network = HOST


def pinned(core: int, command: Sequence[str]) -> list[str]:
    return ["taskset", "-c", str(core), *command]


@contextmanager
def serving(
    core: int, command: Sequence[str], port: int, ip: str = "127.0.0.1", network: Network = HOST
) -> Iterator[int]:
    """Runs a server until the block ends, and gives its process id."""
    if network.is_listening(port, ip):
        raise RunError(f"port {port} is in use; choose another --port-base")
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(pinned(core, network.command(command)), stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 60
            while not network.is_listening(port, ip):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RunError(f"{' '.join(command)} did not start:\n{log.read()}")
                time.sleep(0.02)
            yield process.pid
        finally:
            process.kill()
            process.wait()


class Generator:
    """A program that stays running beside a client, takes orders a line each, and prints lines."""

    def __init__(self, stack: ExitStack, network: Network, command: Sequence[str]) -> None:
        self.command = command
        words = pinned(OTHER_CORE, network.command(command))
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        pipe = subprocess.PIPE
        process = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=self.log, text=True)
        self.process = stack.enter_context(process)
        stack.callback(process.kill)

    def order(self, line: str) -> None:
        print(line, file=self.process.stdin, flush=True)

    def read_line(self) -> str:
        deadline = threading.Timer(LONGEST_WAIT_SECONDS, self.process.kill)
        deadline.start()
        try:
            line = self.process.stdout.readline() if self.process.stdout else ""
        finally:
            deadline.cancel()
        if not line:
            self.log.seek(0)
            raise RunError(f"{' '.join(self.command)} failed or hung:\n{self.log.read()}")
        return line.strip()


def drop_from_cache(program: Path) -> None:
    """Makes the kernel read a program from disk, so that every contender's RSS is counted alike.

    Pages that a linker or a copy has left in the cache are mapped in larger pieces.
    """
    with program.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cpu_microseconds(pids: Sequence[int]) -> float:
    """User and kernel time of all of these processes' threads."""
    threads = (it for pid in pids for it in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1000


def resident_kibibytes(pids: Sequence[int]) -> int:
    """The RSS of these processes, added up."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(rollup.split("Rss:")[1].split()[0]) for rollup in rollups)


def descriptors(pids: Sequence[int]) -> int:
    """How many files and sockets these processes have open."""
    return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
