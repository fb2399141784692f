"""Charts as SVG, to stand inside the page."""

import io
from collections.abc import Sequence
from textwrap import fill

import matplotlib
from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from endonym.pipeline.manifest import Plot, Point, Series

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
    series = [
        Series(
            name=name, points=[Point(x=x, y=y) for x, y in line], marked=len(line) < 20, joined=True
        )
        for name, line in lines.items()
    ]
    return drawn(Plot(x="tokens", y=measure, series=series))


def drawn(plot: Plot) -> str:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.2, 2.8 + 0.2 * (len(plot.series) // 2)), layout="constrained")
        axes = figure.add_subplot(xlabel=plot.x, ylabel=plot.y)
        handles = [_draw(series, axes) for series in plot.series]
        if len(handles) > 1:
            names = [series.name for series in plot.series]
            figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False)  # type: ignore[call-overload]
        marked = {point.x for series in plot.series if series.marked for point in series.points}
        if plot.logarithmic:
            axes.set_xscale("log")
            axes.set_xticks(
                ticks := sorted(marked), list(map(_counted, (float(f"{x:.2g}") for x in ticks)))
            )
            axes.minorticks_off()
        elif plot.names:
            axes.set_xticks(range(len(plot.names)), [fill(name, 12) for name in plot.names])
            axes.margins(x=0.12)
        elif axes.get_xlim()[1] > 100:
            axes.xaxis.set_major_formatter(_counted)
        axes.grid(axis="y", alpha=0.25)
        svg = io.StringIO()
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _draw(series: Series, axes: Axes) -> ErrorbarContainer:
    x, y, across, up = zip(
        *((p.x, p.y, p.x_margin, p.y_margin) for p in series.points), strict=True
    )
    style = "o" * series.marked + "-" * series.joined or "_"
    yerr, xerr = (list(some) if any(some) else None for some in (up, across))
    return axes.errorbar(x, y, yerr, xerr, style, markersize=4, elinewidth=1, capsize=2)


def _counted(value: float, _: object = None) -> str:
    return str(EngFormatter(sep="")(value)) if value >= 1000 else f"{value:g}"
