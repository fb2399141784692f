"""Draw charts as SVG, to embed in the report page."""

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
    "svg.fonttype": "none",  # The browser draws the text, so every script works.
    "svg.hashsalt": "endonym",  # The ids in the SVG are then the same in every run.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "font.size": 9,
}


def curves_svg(curves: dict[str, Sequence[Sequence[float]]], y_label: str) -> str:
    """Draw named training curves, each a list of (tokens, value) points."""
    series = [
        Series(
            name=name,
            points=[Point(x=x, y=y) for x, y in curve],
            marked=len(curve) < 20,
            joined=True,
        )
        for name, curve in curves.items()
    ]
    return plot_svg(Plot(x="tokens", y=y_label, series=series))


def plot_svg(plot: Plot) -> str:
    """Draw a plot, and return its `<svg>` element."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.2, 2.8 + 0.2 * (len(plot.series) // 2)), layout="constrained")
        axes = figure.add_subplot(xlabel=plot.x, ylabel=plot.y)
        handles = [_draw_series(series, axes) for series in plot.series]
        if len(handles) > 1:
            names = [series.name for series in plot.series]
            figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False)  # type: ignore[call-overload]
        _format_x_axis(plot, axes)
        axes.grid(axis="y", alpha=0.25)
        buffer = io.StringIO()
        no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(buffer, format="svg", metadata=no_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def _format_x_axis(plot: Plot, axes: Axes) -> None:
    if plot.logarithmic:
        marked = [series for series in plot.series if series.marked]
        ticks = sorted({point.x for series in marked for point in series.points})
        axes.set_xscale("log")
        axes.set_xticks(ticks, [_format_count(float(f"{tick:.2g}")) for tick in ticks])
        axes.minorticks_off()
    elif plot.names:
        axes.set_xticks(range(len(plot.names)), [fill(name, 12) for name in plot.names])
        axes.margins(x=0.12)
    elif axes.get_xlim()[1] > 100:
        axes.xaxis.set_major_formatter(_format_count)


def _draw_series(series: Series, axes: Axes) -> ErrorbarContainer:
    points = series.points
    x, y = [point.x for point in points], [point.y for point in points]
    x_margins = [point.x_margin for point in points]
    y_margins = [point.y_margin for point in points]
    marker, line = "o" if series.marked else "", "-" if series.joined else ""
    return axes.errorbar(
        x,
        y,
        yerr=y_margins if any(y_margins) else None,
        xerr=x_margins if any(x_margins) else None,
        fmt=(marker + line) or "_",
        markersize=4,
        elinewidth=1,
        capsize=2,
    )


def _format_count(value: float, _position: object = None) -> str:
    """Format a tick such as 40000 as "40k"."""
    return str(EngFormatter(sep="")(value)) if value >= 1000 else f"{value:g}"
