"""The table that the benchmark prints."""

HEADER = "| Measure | Result |\n|---|---:|"


def row(what: str, figure: str) -> None:
    print(f"| {what} | {figure} |", flush=True)
