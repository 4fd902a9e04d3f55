"""The report's charts, as SVG. They hold only numbers and our own words."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

BLUE, GREEN, GREY = "#2563eb", "#059669", "#6b7280"
KINDS = {"mentioned": BLUE, "responsive": GREEN}
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
}


def draw(figures: dict[str, Any]) -> dict[str, str]:
    drawn: dict[str, str] = {}

    @contextlib.contextmanager
    def chart(name: str, across: str, up: str = "nodes") -> Iterator[Any]:
        with matplotlib.rc_context(STYLE | {"svg.hashsalt": name}):
            figure = Figure((5.6, 3), layout="constrained")
            axes = figure.add_subplot(xlabel=across, ylabel=up)
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))
            yield axes
            if across == "UTC":
                axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
                axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
            if axes.get_legend_handles_labels()[0]:
                figure.legend(loc="outside upper center", ncols=3)
            axes.set_ylim(bottom=0)
            figure.savefig(
                text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
            )
        drawn[name] = text.getvalue()[text.getvalue().index("<svg") :]

    def edges(series: dict[str, Any]) -> Any:
        return (series["start"] + series["step_seconds"] * np.arange(len(series["mentioned"]) + 1)).astype("M8[s]")

    with chart("over_time", "UTC") as axes:
        series, times = figures["over_time"], edges(figures["over_time"])
        for kind, colour in KINDS.items():
            axes.plot(times, [0, *series[kind]], color=colour, label=kind)
        pace = (times - times[0]).astype(int) * series["target_a_day"] / 86400
        axes.plot(times, pace, "--", color=GREY, label="10 million a day")
    with chart("new_an_hour", "UTC") as axes:
        for kind, colour in KINDS.items():
            axes.stairs(
                figures["new_an_hour"][kind], edges(figures["new_an_hour"]), fill=True, color=colour, label=kind
            )
        axes.axhline(series["target_a_day"] / 24, linestyle="--", color=GREY, label="10 million a day")
    for name, across in (
        ("round_trips", "ms; the last bar holds all slower ones"),
        ("degrees", "degree; the last bar holds all higher ones"),
    ):
        with chart(name, across) as axes:
            starts = figures[name]["from"]
            axes.bar(starts, figures[name]["nodes"], 0.85 * starts[1], align="edge", color=GREEN)
    with chart("id_density", "the swept IDs, in 256 equal parts") as axes:
        axes.stairs(figures["id_density"], fill=True, color=GREEN)
    if steps := figures["churn"]["steps"]:
        with chart("churn", "snapshot") as axes:
            for shift, (change, colour) in zip((-0.2, 0.2), {"joined": GREEN, "left": GREY}.items(), strict=True):
                axes.bar(
                    [step["to"] + shift for step in steps],
                    [step[change] for step in steps],
                    0.4,
                    color=colour,
                    label=change,
                )
            axes.locator_params("x", integer=True, min_n_ticks=1)
            axes.margins(y=0.3)
    if curve := figures["churn"]["sessions"]:
        with chart("sessions", "minutes", "sessions that last longer") as axes:
            axes.step(
                [0, *(p["seconds"] / 60 for p in curve)], [1, *(p["lasting"] for p in curve)], where="post", color=GREEN
            )
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return drawn
