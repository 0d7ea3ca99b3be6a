"""Turns the raw turns into tables, verdicts on the targets, and charts."""

import statistics
from collections.abc import Sequence
from html import escape
from typing import Any

from measure import DIRECT, Turns
from workloads import WORKLOADS

Results = dict[str, Any]
Chart = dict[str, dict[str, float]]

SNIFFED, OTHER = "portwise, sniffed", "other build"
GUARDED = "portwise, 1,000 policies"
PEERS = ("HAProxy", "nginx")
# The most that portwise may cost, as a ratio to HAProxy and to nginx.
CPU_TARGETS = {
    "http1": (0.80, 0.80),
    "http1-body": (0.80, 0.80),
    "h2c": (0.35, 0.35),
    "h2c-h2load": (0.35, 0.35),
    "websocket": (0.95, 1.0),
    "opaque": (0.95, 1.0),
    "bulk": (1.0, 1.0),
    "connect": (1.0, 1.0),
    "connect-http1": (1.0, 1.0),
    "connect-pooled": (1.0, 1.0),
}
# The same, to HAProxy alone.
SHAPE_TARGETS = {
    "balanced-http1": 0.85,
    "balanced-h2c": 1.0,
    "balanced-h2load": 1.0,
    "routed-http1": 1.0,
    "routed-h2c": 1.0,
    "mtls-http1": 0.9,
    "mtls-h2c": 0.9,
    "mtls-opaque": 0.9,
}
COLOURS = {"portwise": "#0b6bcb", OTHER: "#7fb2e5", "HAProxy": "#d9822b", "nginx": "#3d9a50"}


def median(turns: Turns, name: str, field: str) -> float:
    return statistics.median(turn[field] for turn in turns[name])


def ratios(turns: Turns, name: str, base: str, field: str) -> list[float]:
    """One for each round, between turns that ran within a second or two of each other."""
    return [a[field] / b[field] for a, b in zip(turns[name], turns[base], strict=False)]


def ratio(turns: Turns, name: str, base: str, field: str = "cpu") -> float:
    return statistics.median(ratios(turns, name, base, field))


def spread(turns: Turns, name: str, base: str, field: str = "cpu") -> str:
    low, middle, high = statistics.quantiles(ratios(turns, name, base, field), method="inclusive")
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def measured(results: Results, kind: str) -> list[tuple[str, str, Turns]]:
    """The key, title and turns of each workload of this kind that was run."""
    chosen = (it for it in WORKLOADS if it.kind == kind and it.key in results["turns"])
    return [
        (it.key, it.title + f", per {it.unit}" * (it.unit != "request"), results["turns"][it.key])
        for it in chosen
    ]


def measured_shapes(results: Results) -> list[tuple[str, str, Turns]]:
    return [row for kind in ("balanced", "routed", "mtls") for row in measured(results, kind)]


def names(results: Results) -> list[str]:
    return [name for name in results["versions"] if name not in (SNIFFED, GUARDED)]


def cpu_tables(results: Results) -> dict[str, str]:
    has_other = OTHER in results["versions"]
    costs, relative, rates = [], [], []
    for key, title, turns in measured(results, "cpu"):
        costs.append([title, *(f"{median(turns, name, 'cpu'):.1f}" for name in names(results))])
        target = "none"
        if limits := CPU_TARGETS.get(key):
            pairs = zip(PEERS, limits, strict=True)
            met = all(ratio(turns, "portwise", peer) <= limit for peer, limit in pairs)
            target = verdict(", ".join(f"{it:.2f}" for it in dict.fromkeys(limits)), met)
        row = [title, *(spread(turns, "portwise", peer) for peer in PEERS), target]
        row += [spread(turns, SNIFFED, "portwise")]
        relative.append(row + ([spread(turns, "portwise", OTHER)] if has_other else []))
        each = (
            [it["requests"] / it["seconds"] for it in turns[n]] for n in [DIRECT, *names(results)]
        )
        rates.append([title.split(", per")[0], *(f"{statistics.median(it):,.0f}" for it in each)])
    header = ["Workload", *(f"÷ {peer}" for peer in PEERS), "Target", "Sniffed ÷ declared"]
    return {
        "portwise's CPU time as a ratio: median (quartiles)": table(
            header + [f"÷ {OTHER}"] * has_other, relative
        ),
        "CPU time per request, µs": table(["Workload", *names(results)], costs),
        "Requests a second": table(["Workload", DIRECT, *names(results)], rates),
    }


def access_table(results: Results) -> str:
    rows = []
    for _, title, turns in measured(results, "access"):
        costs = [f"{median(turns, name, 'cpu'):.1f}" for name in ("portwise", GUARDED)]
        cost = ratio(turns, GUARDED, "portwise")
        rows.append([title, *costs, f"{cost:.3f}", verdict("1.02", cost < 1.02)])
    return table(["Workload", "No policy, µs", "1,000 policies, µs", "Ratio", "Target"], rows)


def shapes_table(results: Results) -> str:
    rows, pair, has_other = [], ("portwise", "HAProxy"), OTHER in results["versions"]
    for key, title, turns in measured_shapes(results):
        limit = SHAPE_TARGETS.get(key)
        target = verdict(f"{limit:.2f}", ratio(turns, *pair) <= limit) if limit else "none"
        rates = ([it["requests"] / it["seconds"] for it in turns[name]] for name in pair)
        row = [title, spread(turns, *pair), target]
        row += [f"{median(turns, name, 'cpu'):.1f}" for name in pair]
        row += [f"{statistics.median(it):,.0f}" for it in rates]
        rows.append(row + ([spread(turns, "portwise", OTHER)] if has_other else []))
    figures = (f"{name}, {unit}" for unit in ("µs", "a second") for name in pair)
    return table(["Workload", "÷ HAProxy", "Target", *figures, *[f"÷ {OTHER}"] * has_other], rows)


def shapes_memory_table(memory: Chart) -> str:
    rows = [[it, *(f"{memory[name][it]:.1f}" for name in memory)] for it in memory["portwise"]]
    return table(["Idle connection at 1,000, KiB", *memory], rows)


def latency_table(results: Results) -> str:
    rows, columns = [], [DIRECT, *(name for name in results["versions"] if name != GUARDED)]
    for key, title, turns in measured(results, "latency"):
        for field in ("p50", "p99"):
            best = max(PEERS, key=lambda peer: ratio(turns, "portwise", peer, field))
            met = ratio(turns, "portwise", best, field) <= 1
            row = [f"{title}, {field}", *(f"{median(turns, it, field):.0f}" for it in columns)]
            target = verdict("1.00", met) if key == "latency" else "none"
            rows.append([*row, spread(turns, "portwise", best, field), target])
    return table(["Workload", *columns, "÷ better peer", "Target"], rows)


def memory_table(results: Results) -> str:
    rows, memory = [], results["memory"]
    for title, own in memory["portwise"].items():
        limit = 8 if title.endswith("MiB") else 2.5
        figures = (f"{memory[name][title]:.1f}" for name in memory)
        rows.append([title, *figures, verdict(str(limit), own <= limit)])
    return table(["RSS", *memory, "Target"], rows)


def markdown(results: Results) -> str:
    sections = cpu_tables(results) if measured(results, "cpu") else {}
    if measured_shapes(results):
        sections["Balancing and mutual TLS: CPU time per request, and rate"] = shapes_table(results)
    if measured(results, "access"):
        sections["AccessPolicies: CPU time per new connection"] = access_table(results)
    if measured(results, "latency"):
        sections["Latency, µs"] = latency_table(results)
    if results["memory"]:
        sections["Memory"] = memory_table(results)
        sections["Memory with balancing and mutual TLS"] = shapes_memory_table(results["shapes"])
    versions = ", ".join(f"{name} {results['versions'][name]}" for name in names(results))
    return (
        f"# Comparison results\n\nWritten by `{results['command']}` on {results['date']}.\n\n"
        f"- Versions: {versions}.\n- Hardware: {results['hardware']}.\n"
        f"- {results['rounds']} rounds of {results['milliseconds']} ms turns.\n"
    ) + "".join(f"\n## {title}\n\n{text}" for title, text in sections.items())


def charts(results: Results) -> dict[str, str]:
    def medians(kind: str, fields: Sequence[str], columns: Sequence[str]) -> Chart:
        return {
            title + f", {field}" * (len(fields) > 1): {
                it: median(turns, it, field) for it in columns
            }
            for _, title, turns in measured(results, kind)
            for field in fields
        }

    memory = results["memory"]
    sizes = {row: {it: memory[it][row] for it in memory} for row in memory.get("portwise", ())}
    all_charts = {
        "cpu": ("CPU time per request, µs", medians("cpu", ["cpu"], names(results))),
        "latency": ("Latency, µs", medians("latency", ["p50", "p99"], [DIRECT, *names(results)])),
        "memory": ("Resident memory", sizes),
    }
    return {name: svg(title, chart) for name, (title, chart) in all_charts.items() if chart}


def svg(title: str, chart: Chart) -> str:
    """Groups of bars in two columns. Each group has its own scale, from zero."""
    group_height = 34 + 16 * len(next(iter(chart.values())))
    parts = [f'<text x="12" y="24" font-size="15">{escape(title)} (less is better)</text>']
    for index, (group, values) in enumerate(chart.items()):
        left, top = 12 + index % 2 * 400, 54 + index // 2 * group_height
        parts.append(f'<text x="{left}" y="{top}" font-weight="bold">{escape(group)}</text>')
        for row, (name, value) in enumerate(values.items()):
            y, width = top + 7 + 16 * row, 250 * max(value, 0) / max(values.values())
            parts += [
                f'<text x="{left + 70}" y="{y + 10}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{left + 76}" y="{y}" width="{width:.1f}" height="12" '
                f'fill="{COLOURS.get(name, "#999")}"/>',
                f'<text x="{left + 81 + width:.1f}" y="{y + 10}">{value:.1f}</text>',
            ]
    height = 44 + (len(chart) + 1) // 2 * group_height
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="812" height="{height}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
