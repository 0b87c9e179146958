"""Turns the figures from compare.py into a table and a chart."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

Row = dict[str, Any]

_RUNTIMES = {
    "ours": ("vgf-serve", "#0b7285"),
    "cuda": ("PyTorch fp16, CUDA graphs", "#74b816"),
    "arm": ("Arm's runtime", "#adb5bd"),
}


def _milliseconds(value: float) -> str:
    return f"{value:.3f}" if value < 1 else f"{value:.2f}" if value < 100 else f"{value:,.0f}"


def _peer_cells(row: Row, peer: str) -> list[str]:
    if peer not in row:
        return ["", ""]
    return [_milliseconds(row[peer]["ms"]), f"{row[peer]['ms'] / row['ours']['ms']:.2f}x"]


def table(rows: list[Row]) -> str:
    heading = ["Model", "Batch", "Dispatches", "Ours, ms", "Arm, ms", "Speed-up", "CUDA, ms", "Speed-up"]
    lines = [heading, ["---", *["--:"] * (len(heading) - 1)]]
    for row in rows:
        ours = [
            row["case"],
            str(row["batch"]),
            str(row["ours"]["dispatches"]),
            _milliseconds(row["ours"]["ms"]),
        ]
        lines.append([*ours, *_peer_cells(row, "arm"), *_peer_cells(row, "cuda")])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def chart(rows: list[Row], device: str, path: Path) -> None:
    """Dots, since bars have no honest length on a logarithmic axis."""
    figure = Figure(figsize=(8, 1.4 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for key, (label, colour) in _RUNTIMES.items():
        points = [(row[key]["ms"], index) for index, row in enumerate(rows) if key in row]
        if points:
            axes.scatter(*zip(*points, strict=True), 60, colour, label=label, zorder=3 + (key == "ours"))
    axes.set_yticks(range(len(rows)), [f"{row['case']}, batch {row['batch']}" for row in rows])
    axes.set(xscale="log", xlabel=f"Median milliseconds on {device} (less is better)")
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="#e9ecef")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_RUNTIMES), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
