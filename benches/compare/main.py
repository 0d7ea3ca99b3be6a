"""Compares portwise with HAProxy, nginx and Envoy, and writes tables, JSON and charts."""

import argparse
import datetime
import json
import os
import platform
import resource
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import contenders
import report
from measure import Bench
from processes import CORES, ROOT, RunError
from workloads import WORKLOADS

KEYS = [*(workload.key for workload in WORKLOADS), "memory"]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benches/compare/run", description=__doc__)
    add = parser.add_argument
    add("--against", type=Path, metavar="BINARY", help="a second portwise build to compare with")
    add("--only", nargs="+", choices=KEYS, default=KEYS, metavar="KEY", help=", ".join(KEYS))
    add("--rounds", type=int, default=30, help="turns for each proxy, 2 to 500 (default: 30)")
    add("--milliseconds", type=int, default=100, help="the length of a turn (default: 100)")
    add("--no-envoy", action="store_true", help="leave Envoy out")
    add("--port-base", type=int, default=23000, help="the first of 40 loopback ports")
    add("--out", type=Path, default=ROOT / "target/compare", help="default: target/compare")
    options = parser.parse_args()
    if not 2 <= options.rounds <= 500:
        parser.error("--rounds must be from 2 to 500")
    if options.against and not options.against.is_file():
        parser.error(f"{options.against} is not a file")
    if len(CORES) < 2:
        parser.error("two cores are needed: one for the proxy, and one for the load")
    return options


def field(options: argparse.Namespace) -> list[contenders.Contender]:
    binary = ROOT / "target/dist/portwise"
    candidates = [
        contenders.portwise("portwise", binary),
        contenders.portwise(report.SNIFFED, binary, declared=False),
        options.against and contenders.portwise(report.OTHER, options.against.resolve()),
        replace(contenders.portwise(report.GUARDED, binary), policies=1000),
        contenders.haproxy(),
        contenders.nginx(),
        None if options.no_envoy else contenders.envoy(),
    ]
    return [contender for contender in candidates if contender]


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.split(": ")[1] for line in lines if line.startswith("model name"))
    virtual = ", virtual" * any("hypervisor" in line for line in lines)
    kernel = platform.release().split("-")[0]
    return f"{len(CORES)} cores of {next(models, platform.machine())}{virtual}, Linux {kernel}"


def command_line(options: argparse.Namespace) -> str:
    """What would run it again, without the paths of one machine."""
    words = ["benches/compare/run", f"--rounds={options.rounds}"]
    words += [f"--milliseconds={options.milliseconds}"]
    words += ["--against=BINARY"] * bool(options.against) + ["--no-envoy"] * options.no_envoy
    return " ".join(words + (["--only", *options.only] if options.only != KEYS else []))


def compare(options: argparse.Namespace, folder: Path) -> report.Results:
    bench = Bench(field(options), folder, options.port_base, options.rounds, options.milliseconds)
    results: report.Results = {
        "command": command_line(options),
        "date": str(datetime.date.today()),
        "hardware": hardware(),
        "versions": {contender.name: contender.version for contender in bench.contenders},
        "rounds": bench.rounds,
        "milliseconds": bench.milliseconds,
        "turns": {},
        "memory": {},
    }
    began, chosen = time.monotonic(), [key for key in KEYS if key in options.only]
    for number, key in enumerate(chosen, 1):
        print(f"[{number:2}/{len(chosen)}] {key:19}", end="", file=sys.stderr, flush=True)
        if key.startswith("pods") and os.geteuid() != 0:
            print("left out, since network namespaces need root", end="", file=sys.stderr)
        elif key == "memory":
            measured = (it for it in bench.field("cpu") if it.name != report.SNIFFED)
            results["memory"] = {it.name: bench.memory(it) for it in measured}
            results["shapes"] = {it.name: bench.memory_of_shapes(it) for it in bench.field("mtls")}
        else:
            results["turns"][key] = bench.turns(WORKLOADS[KEYS.index(key)])
        print(f" {time.monotonic() - began:.0f} s", file=sys.stderr)
    return results


def main() -> None:
    options = arguments()
    # Leaving by an exception stops every program that was started.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (contenders.DESCRIPTORS, most))
    options.out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory() as folder:
            results = compare(options, Path(folder))
    except RunError as error:
        sys.exit(f"\nthe run failed: {error}")

    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 3))
    (options.out / "results.json").write_text(json.dumps(rounded) + "\n")
    (options.out / "results.md").write_text(report.markdown(results))
    for name, chart in report.charts(results).items():
        (options.out / f"{name}.svg").write_text(chart)
    print(f"\n{report.markdown(results)}\nTables, JSON and charts are in {options.out}")


if __name__ == "__main__":
    main()
