"""The notebooks' figures, sized for a projector. They are given tensors, and compute no model."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from math import isqrt
from pathlib import Path
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle
from torch import Tensor

from pipeline.examples import Example
from report.curves import COLOURS, read_charts
from report.traces import Gaze

BLUE, RED, GREEN, _, GREY = COLOURS
WIDE = 13  # inches
SLANTED: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"}

plt.rcParams.update(
    {
        "font.size": 13,
        "axes.titlesize": 14,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": plt.cycler(color=COLOURS),
        "figure.constrained_layout.use": True,
        "legend.frameon": False,
        "text.parse_math": False,
    }
)


def panels(count: int, height: float, **options: Any) -> Any:
    return plt.subplots(1, count, figsize=(WIDE, height), squeeze=False, **options)[1][0]


def contexts(example: Example, patches: int) -> None:
    """The picture with its grid, its faces and its objects."""
    side, (width, height) = isqrt(patches), example.source.image.size
    cuts = (pairwise(np.linspace(0, length - 1, side + 1)) for length in (width, height))
    grid = [(left, top, right, bottom) for (left, right), (top, bottom) in product(*cuts)]
    kinds = {"image": grid, "faces": example.picture.faces, "objects": example.picture.objects}
    for axes, (title, each) in zip(panels(len(kinds), 3.8), kinds.items()):
        axes.imshow(example.source.image)
        axes.set_title(title)
        axes.set_axis_off()
        for left, top, right, bottom in each or ():
            for colour, width in (("black", 4), ("yellow", 2)):
                size = right - left, bottom - top
                axes.add_patch(Rectangle((left, top), *size, fill=False, ec=colour, lw=width))
    plt.show()


def crops(example: Example, regions: Tensor, rows: Mapping[str, Sequence[float]] = {}) -> None:
    """Each region of a picture, over a bar from 0 to 1 for each of the `rows`."""
    every = panels(len(regions), 2.1 + 0.4 * len(rows))
    for k, (axes, box) in enumerate(zip(every, regions.tolist())):
        axes.imshow(example.source.image.crop(box), extent=(0, 1, 0, 1))
        for i, (name, values) in enumerate(rows.items(), 1):
            axes.barh(-0.2 * i, [1, values[k]], 0.16, color=["#e8e8e8", "#f0b48a"])
            axes.text(0.04, -0.2 * i, f"{values[k]:.2f}", va="center")
            if not k:
                axes.text(-0.06, -0.2 * i, name, ha="right", va="center")
        axes.set(title=f"region {k}", xlim=(0, 1), ylim=(-0.1 - 0.2 * len(rows), 1))
        axes.set_axis_off()
    plt.show()


def by_word(words: Sequence[str], rows: Mapping[str, Any], label: str, top: float = 0) -> None:
    """A bar for each word, in a colour for each of the `rows`."""
    [axes], width = panels(1, 3.6), 0.8 / len(rows)
    for i, (name, values) in enumerate(rows.items()):
        axes.bar(np.arange(len(words)) + (i + 0.5) * width - 0.4, values, width, label=name)
    axes.set_xticks(range(len(words)), words, **SLANTED)
    axes.set(ylabel=label, ylim=(0, top or None), xlim=(-0.7, len(words) - 0.3))
    axes.figure.legend(loc="outside upper center", ncols=len(rows))
    plt.show()


def heat(values: Tensor, rows: Sequence[str], columns: Sequence[str], title: str) -> None:
    """A matrix. With negative numbers in it, white is 0."""
    [axes], top = panels(1, 1.8 + 0.27 * len(rows)), values.abs().max().item()
    colours = {"cmap": "RdBu", "vmin": -top} if values.min() < 0 else {"cmap": "Blues", "vmin": 0}
    plt.colorbar(axes.imshow(values, aspect="auto", vmax=top, **colours), pad=0.01)
    axes.set_xticks(range(len(columns)), columns, **SLANTED)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_title(title)
    plt.show()


def pairs(window: Tensor, kinds: Mapping[str, Tensor], scores: Sequence[Tensor] = ()) -> None:
    """A B × B square for each mask of pairs. With no `scores`, the first is blue, the rest red."""
    every, ticks = panels(len(kinds), 4.5), range(0, len(window), 2)
    edges = [0, *window.bincount().cumsum(0).tolist()]
    for n, (axes, (title, mask)) in enumerate(zip(every, kinds.items())):
        square = np.where(mask, scores[n] if scores else 0.1 if n else 0.9, np.nan)
        drawn = axes.imshow(square, cmap="coolwarm_r", vmin=0, vmax=1)
        for a, b in pairwise(edges):
            axes.add_patch(
                Rectangle((a - 0.5, a - 0.5), b - a, b - a, fill=False, lw=2, clip_on=False)
            )
        axes.set(title=f"{title}\n{mask.sum()} pairs", xlabel="image j", xticks=ticks, yticks=ticks)
    every[0].set_ylabel("image i")
    if scores:
        plt.colorbar(drawn, ax=every, label="σ(head)", shrink=0.8, pad=0.01)
    plt.show()


def curves(run: Path, *titles: str) -> None:
    """Those charts of the report that the run has."""
    charts = read_charts(run / "log.jsonl")
    found = [title for title in titles if title in charts]
    for axes, title in zip(panels(len(found), 3.6), found):
        for name, points in charts[title].items():
            label = name.removeprefix("val_cider_").replace("val_cider", "last stage")
            axes.plot(*zip(*points), label=label, marker="o" * (len(points) < 20))
        axes.set(title=title, xlabel="step", ylim=(0, None))
        if len(charts[title]) > 1:
            axes.legend()
    plt.show()


def attention(gaze: Gaze) -> None:
    """A row for each word that is written, and a column for each item of each context."""
    weights = {name: np.array(rows) for name, rows in gaze.weights.items()}
    widths = [rows.shape[1] * (0.5 if name == "image" else 1) + 1 for name, rows in weights.items()]
    every = panels(len(weights), 6, width_ratios=widths, sharey=True)
    for axes, (name, rows) in zip(every, weights.items()):
        axes.imshow(rows, cmap="Blues", aspect="auto", vmin=0)
        items = range(rows.shape[1])
        if name == "image":
            axes.set(xticks=[], xlabel="patches")
        else:
            labels = gaze.text if name == "text" else ["none", *map(str, items[1:])]
            axes.set_xticks(items, [each.strip() for each in labels], rotation=90, fontsize=12)
        axes.set_title(name)
    every[0].set_yticks(range(len(gaze.words)), gaze.words)
    every[0].set_ylabel("the word about to be written")
    plt.show()


def advantages(texts: Sequence[str], rewards: Sequence[float], baseline: float) -> None:
    """Each sample's reward, as a bar that starts from the greedy paragraph's."""
    [axes], gains = panels(1, 1.3 + 0.6 * len(texts)), np.array(rewards) - baseline
    colours = [GREEN if gain > 0 else RED for gain in gains]
    bars = axes.barh(range(len(texts)), gains, 0.6, left=baseline, color=colours)
    axes.bar_label(bars, [f"{gain:+.2f}" for gain in gains], padding=5)
    axes.axvline(baseline, color="black")
    axes.set_yticks(range(len(texts)), [fill(text, 66, max_lines=2) for text in texts], size=12)
    axes.set(xlabel="reward, CIDEr-D", title="advantage over the greedy paragraph (black line)")
    axes.set_xlim(min(baseline, *rewards) - 1, max(baseline, *rewards) + 1)
    axes.invert_yaxis()
    plt.show()
