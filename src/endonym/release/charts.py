"""Charts as SVG, to stand inside the page."""

import io
from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

COLOURS = ["#1f6f8b", "#c2571a", "#4a7c3a", "#7a4e9c", "#8a6d1d"]
_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, in whatever script
    "svg.hashsalt": "endonym",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "font.size": 9,
}


def curves(lines: dict[str, Sequence[Sequence[float]]], measure: str) -> str:
    """Lines of (tokens, value)."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.2, 2.7), layout="constrained")
        axes = figure.add_subplot(xlabel="tokens", ylabel=measure)
        drawn = [
            axes.plot(*zip(*points, strict=True), marker="." if len(points) < 20 else "")[0]
            for points in lines.values()
        ]
        if len(lines) > 1:
            axes.legend(drawn, list(lines), frameon=False)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(axis="y", alpha=0.25)
        svg = io.StringIO()
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]
