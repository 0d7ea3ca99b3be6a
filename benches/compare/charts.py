"""Draws the results as bar charts in SVG."""

from collections.abc import Sequence
from html import escape

import rates
import report
from measure import DIRECT
from report import Chart, Results

WIDTH = 812
COLOURS = {"portwise": "#0b6bcb", "HAProxy": "#d9822b", "nginx": "#3d9a50", "Envoy": "#8e6bbf"}
GREY = "#999"


def draw(results: Results) -> dict[str, str]:
    """Each chart for which there are figures, by the name of its file."""

    def medians(kind: str, fields: Sequence[str], columns: Sequence[str]) -> Chart:
        return {
            title + f", {field}" * (len(fields) > 1): {
                name: report.median(turns, name, field) for name in columns if name in turns
            }
            for _, title, turns in report.measured(results, kind)
            for field in fields
        }

    proxies = report.names(results)
    figures = {
        "cpu": ("CPU time per request, µs", medians("cpu", ["cpu"], proxies)),
        "latency": ("Latency, µs", medians("latency", ["p50", "p99"], [DIRECT, *proxies])),
    }
    if results["memory"]:
        figures["memory"] = ("Resident memory", report.memory_rows(results["memory"]))
    charts = {name: groups(title, chart) for name, (title, chart) in figures.items() if chart}
    if results["rates"]:
        charts["rates"] = fixed_rates(report.fixed_rates(results))
    return charts


def groups(title: str, chart: Chart) -> str:
    """Groups of bars in two columns. Each group has its own scale, from zero."""
    group_height = 34 + 16 * max(map(len, chart.values()))
    parts = [text(12, 24, f"{title} (less is better)", 'font-size="15"')]
    for index, (group, values) in enumerate(chart.items()):
        left, top = 12 + index % 2 * 400, 54 + index // 2 * group_height
        parts.append(text(left, top, group, 'font-weight="bold"'))
        for row, (name, value) in enumerate(values.items()):
            y, width = top + 7 + 16 * row, 250 * max(value, 0) / max(values.values())
            parts.append(text(left + 70, y + 10, name, 'text-anchor="end"'))
            parts.append(bar(left + 76, y, width, name, f"{value:.1f}"))
    return svg(44 + (len(chart) + 1) // 2 * group_height, parts)


def fixed_rates(workloads: dict[str, dict[str, rates.Figures]]) -> str:
    """A row for each protocol and rate, and a column for each measure, which has one scale."""
    title = "From pod to pod with mutual TLS, at fixed rates (less is better)"
    parts = [text(12, 24, title, 'font-size="15"')]
    meshes = list(dict.fromkeys(name for row in workloads.values() for name in row))
    for place, name in enumerate(meshes):
        label = "two Envoys, as a stand-in for another mesh" if name == "Envoy" else name
        parts.append(bar(12 + place * 90, 36, 12, name, label))

    row_height = 12 + 14 * len(meshes)
    tops = [88 + index * row_height for index in range(len(workloads))]
    for top, workload in zip(tops, workloads, strict=True):
        protocol, rate = workload.split(", ")
        parts.append(f'<rect x="12" y="{top - 7}" width="{WIDTH - 24}" height="1" fill="#ddd"/>')
        parts.append(text(12, top + 14, protocol, 'font-weight="bold"'))
        parts.append(text(12, top + 29, rate))

    headings = {key: f"{key} latency, ms" for key in rates.PERCENTILES}
    headings["cores"] = "Sidecars' CPU, millicores"
    for column, (key, heading) in enumerate(headings.items()):
        left = 122 + column * 160
        parts.append(text(left, 74, heading, 'font-weight="bold"'))
        largest = max(figures.get(key, 0) for row in workloads.values() for figures in row.values())
        for top, row in zip(tops, workloads.values(), strict=True):
            for name, figures in row.items():
                # With no proxy there is no CPU time, and a percentile may have too few samples.
                if value := figures.get(key):
                    label = f"{value * 1000:,.0f}" if key == "cores" else f"{value / 1000:.2f}"
                    y = top + 14 * meshes.index(name)
                    parts.append(bar(left, y, 110 * value / largest, name, label))
    return svg(tops[-1] + row_height, parts)


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, name: str, label: str) -> str:
    """A bar in the colour of the contender `name`, with `label` after it."""
    colour = COLOURS.get(name, GREY)
    shape = f'<rect x="{x:g}" y="{y:g}" width="{width:.1f}" height="12" fill="{colour}"/>'
    return f"{shape}\n{text(round(x + width + 5, 1), y + 10, label)}"


def svg(height: int, parts: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
