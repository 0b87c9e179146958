"""Turns the figures from compare.py into a table and a chart."""

from pathlib import Path
from typing import Any

Row = dict[str, Any]

_RUNTIMES = {
    "ours": ("vgf-serve", "#0b7285"),
    "compiled": ("torch.compile", "#e8590c"),
    "eager": ("PyTorch eager", "#74b816"),
    "arm": ("Arm's runtime", "#adb5bd"),
}


def _milliseconds(value: float) -> str:
    return f"{value:.3f}" if value < 1 else f"{value:.2f}" if value < 100 else f"{value:,.0f}"


def _name(row: Row) -> str:
    return row["case"] if row["precision"] == "default" else f"{row['case']}, {row['precision']}"


def _our_cells(row: Row) -> list[str]:
    if not (ours := row.get("ours")):
        return ["", "", "failed"]
    return [
        str(ours["dispatches"]),
        f"{ours['error']:.1e}" if ours["error"] else "0",
        _milliseconds(ours["ms"]),
    ]


def _peer_cells(row: Row, peer: str) -> list[str]:
    if peer not in row:
        return ["", ""]
    speed_up = f"{row[peer]['ms'] / row['ours']['ms']:.2f}x" if "ours" in row else ""
    return [_milliseconds(row[peer]["ms"]), speed_up]


def table(rows: list[Row]) -> str:
    """A peer with no figure at all gets no columns."""
    peers = [key for key in _RUNTIMES if key != "ours" and any(key in row for row in rows)]
    heading = ["Model", "Batch", "Dispatches", "Error", "Ours, ms"]
    heading += [title for peer in peers for title in (f"{_RUNTIMES[peer][0]}, ms", "Speed-up")]
    lines = [heading, ["---", *["--:"] * (len(heading) - 1)]]
    for row in rows:
        theirs = [cell for peer in peers for cell in _peer_cells(row, peer)]
        lines.append([_name(row), str(row["batch"]), *_our_cells(row), *theirs])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def chart(rows: list[Row], device: str, path: Path) -> None:
    """Dots, since bars have no honest length on a logarithmic axis."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.4 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for key, (label, colour) in _RUNTIMES.items():
        points = [(row[key]["ms"], index) for index, row in enumerate(rows) if key in row]
        if points:
            axes.scatter(*zip(*points, strict=True), 60, colour, label=label, zorder=3 + (key == "ours"))
    axes.set_yticks(range(len(rows)), [f"{_name(row)}, batch {row['batch']}" for row in rows])
    axes.set(xscale="log", xlabel=f"Median milliseconds on {device} (less is better)")
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="#e9ecef")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_RUNTIMES), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
