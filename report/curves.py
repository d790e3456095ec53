"""Training curves: from a run's log.jsonl to one small SVG chart for each thing that it logs."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from support.console import UserError
from support.json_lines import json_lines

POINTS = 250  # in a curve, at most
UNDRAWN = ("step", "rate", "gradient_norm")
COLOURS = ("#0b62a4", "#d55e00", "#00875f", "#a8508c", "#555555")
DASHES = ("-", "--", ":", "-.", "-")  # for printers without colour

Chart = dict[str, list[tuple[float, float]]]  # each curve's (step, value) points, by its log key


def read_charts(log: Path) -> dict[str, Chart]:
    """The charts by title. A point is the mean over a stretch of steps, within one phase."""
    if not log.is_file():
        return {}
    with log.open("rb") as file:
        stretch = max(1, math.ceil(sum(1 for _ in file) / POINTS))
    charts: dict[str, Chart] = defaultdict(lambda: defaultdict(list))
    stretches = groupby(entries(log), lambda e: (e.get("phase", ""), (e["step"] - 1) // stretch))
    for (phase, _), together in stretches:
        points: Chart = defaultdict(list)
        for entry in together:
            for name, value in entry.items():
                if name not in UNDRAWN and is_number(value):
                    points[name].append((entry["step"], value))
        for name, each in points.items():
            steps, values = zip(*each)
            charts[title(name, phase)][name].append((fmean(steps), fmean(values)))
    return charts


def entries(log: Path) -> Iterator[dict[str, Any]]:
    """The lines that can be read: a run that is training, or was killed, ends with half of one."""
    with log.open("rb") as file:
        for line in file:
            with suppress(UserError):
                for _, _, entry in json_lines([line], log):
                    if isinstance(entry, dict) and is_number(entry.get("step")):
                        yield entry


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def title(name: str, phase: str) -> str:
    """Curves share a chart if they share a scale, which the losses of two phases do not."""
    if name.startswith("val_cider"):
        return "validation CIDEr"
    if name.endswith("_reward"):
        return "SCST rewards"
    name = "loss of each stage" if re.fullmatch(r"stage\d+", name) else name
    return f"{name} ({phase})" if phase in ("cross-entropy", "scst") else name


def draw(chart: Chart) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    style: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": "fixed",  # the same log gives the same bytes
        "font.size": 9,
        "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with rc_context(style):
        figure, svg = Figure(figsize=(3.4, 2.1), layout="constrained"), io.BytesIO()
        axes = figure.add_subplot(xlabel="step")
        axes.set_prop_cycle(color=COLOURS, linestyle=DASHES)
        for name, points in chart.items():
            axes.plot(*zip(*points), label=name, linewidth=1.2, marker="." * (len(points) < 30))
        if all(len(points) == 1 for points in chart.values()):
            axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        if len(chart) > 1:
            figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=8)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
