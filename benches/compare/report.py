"""Turns the raw turns into tables and charts."""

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
    for _, title, turns in measured(results, "cpu"):
        costs.append([title, *(f"{median(turns, name, 'cpu'):.1f}" for name in names(results))])
        row = [title, *(spread(turns, "portwise", peer) for peer in PEERS)]
        row += [spread(turns, SNIFFED, "portwise")]
        relative.append(row + ([spread(turns, "portwise", OTHER)] if has_other else []))
        each = (
            [it["requests"] / it["seconds"] for it in turns[n]] for n in [DIRECT, *names(results)]
        )
        rates.append([title.split(", per")[0], *(f"{statistics.median(it):,.0f}" for it in each)])
    header = ["Workload", *(f"÷ {peer}" for peer in PEERS), "Sniffed ÷ declared"]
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
        rows.append([title, *costs, f"{cost:.3f}"])
    return table(["Workload", "No policy, µs", "1,000 policies, µs", "Ratio"], rows)


def shapes_table(results: Results) -> str:
    rows, pair, has_other = [], ("portwise", "HAProxy"), OTHER in results["versions"]
    for _, title, turns in measured_shapes(results):
        rates = ([it["requests"] / it["seconds"] for it in turns[name]] for name in pair)
        row = [title, spread(turns, *pair)]
        row += [f"{median(turns, name, 'cpu'):.1f}" for name in pair]
        row += [f"{statistics.median(it):,.0f}" for it in rates]
        rows.append(row + ([spread(turns, "portwise", OTHER)] if has_other else []))
    figures = (f"{name}, {unit}" for unit in ("µs", "a second") for name in pair)
    return table(["Workload", "÷ HAProxy", *figures, *[f"÷ {OTHER}"] * has_other], rows)


def pods_table(results: Results) -> str:
    builds = [name for name in ("portwise", OTHER) if name in results["versions"]]
    rows = []
    for _, title, turns in measured(results, "pods"):
        row = [title, *(f"{median(turns, name, 'cpu'):.1f}" for name in builds)]
        row += [spread(turns, "portwise", other) for other in builds[1:]]
        rates = ([it["requests"] / it["seconds"] for it in turns[n]] for n in [DIRECT, *builds])
        rows.append(row + [f"{statistics.median(it):,.0f}" for it in rates])
    header = ["Workload", *(f"{name}, µs" for name in builds), *(f"÷ {it}" for it in builds[1:])]
    return table(header + [f"{name}, a second" for name in [DIRECT, *builds]], rows)


def latency_table(results: Results) -> str:
    rows, columns = [], [DIRECT, *(name for name in results["versions"] if name != GUARDED)]
    for _, title, turns in measured(results, "latency"):
        for field in ("p50", "p99"):
            best = max(PEERS, key=lambda peer: ratio(turns, "portwise", peer, field))
            row = [f"{title}, {field}", *(f"{median(turns, it, field):.0f}" for it in columns)]
            rows.append([*row, spread(turns, "portwise", best, field)])
    return table(["Workload", *columns, "÷ better peer"], rows)


def memory_table(title: str, memory: Chart) -> str:
    rows = [[it, *(f"{memory[name][it]:.1f}" for name in memory)] for it in memory["portwise"]]
    return table([title, *memory], rows)


def markdown(results: Results) -> str:
    sections = cpu_tables(results) if measured(results, "cpu") else {}
    if measured_shapes(results):
        sections["Balancing and mutual TLS: CPU time per request, and rate"] = shapes_table(results)
    if measured(results, "pods"):
        sections["From pod to pod: CPU time of both sidecars, and rate"] = pods_table(results)
    if measured(results, "access"):
        sections["AccessPolicies: CPU time per new connection"] = access_table(results)
    if measured(results, "latency"):
        sections["Latency, µs"] = latency_table(results)
    if results["memory"]:
        sections["Memory"] = memory_table("RSS", results["memory"])
        shapes = memory_table("Idle connection at 1,000, KiB", results["shapes"])
        sections["Memory with balancing and mutual TLS"] = shapes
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
