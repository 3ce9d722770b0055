"""Bars and curves of races and training runs."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from labutils.plots.style import BLUE, GREY, ORANGE, SKY, figure, number, plain

if TYPE_CHECKING:
    from labutils.measure.training import Run

_MARKERS = "osD^vP*X"


def bars(values: Mapping[Any, float] | pd.Series, unit: str, title: str = "") -> None:
    """One labelled bar for each value, top to bottom."""
    series = pd.Series(values, dtype=float)
    with figure(title, 1.1 + 0.32 * len(series)) as drawn:
        axes = drawn.subplots()
        drawn_bars = axes.barh(range(len(series)), series, color=BLUE, height=0.65)
        axes.bar_label(drawn_bars, [number(value) for value in series], padding=3)
        _label_rows(axes, series.index, unit)


def race(table: pd.DataFrame, title: str = "") -> None:
    """The result of `labutils.race`: medians as bars, slowest to fastest repeat as whiskers."""
    rates = table[["first_images_per_s", "later_images_per_s"]].to_numpy()
    logarithmic = rates.max() > 30 * rates.min()
    with figure(title, 1.5 + 0.52 * len(table)) as drawn:
        axes = drawn.subplots()
        for epoch, label, colour, shift in [
            ("first", "first epoch", SKY, -0.19),
            ("later", "later epochs", BLUE, 0.19),
        ]:
            rows = np.arange(len(table)) + shift
            middle, low, high = (table[f"{epoch}_{x}"] for x in ("images_per_s", "min", "max"))
            axes.barh(rows, middle, 0.36, color=colour, label=label)
            axes.hlines(rows, low, high, color="black", linewidth=1)
            for row, value, end in zip(rows, middle, high, strict=True):
                offset: Any = {"xytext": (4, 0), "textcoords": "offset points"}
                axes.annotate(number(value), (end, row), va="center", **offset)
        scale = ", logarithmic scale" if logarithmic else ""
        _label_rows(axes, table.index, f"images per second (more is better{scale})")
        if logarithmic:
            axes.set_xscale("log")
            axes.set_xlim(10 ** np.floor(np.log10(rates.min() / 1.5)), 3 * rates.max())
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
            axes.xaxis.set_minor_formatter(NullFormatter())
        drawn.legend(loc="outside lower center", ncols=2)


def epoch_times(*runs: "Run", title: str = "") -> None:
    """Each epoch of each run, split into waiting for input and training."""
    with figure(title, 3.2) as drawn:
        panels = drawn.subplots(1, len(runs), sharey=True, squeeze=False)[0]
        for axes, run in zip(panels, runs, strict=True):
            table = run.epochs
            training = table["seconds"] - table["wait_seconds"]
            axes.bar(
                table.index, training, 0.7, color=BLUE, label="training (epoch 1: compiling too)"
            )
            axes.bar(
                table.index,
                table["wait_seconds"],
                0.7,
                bottom=training,
                color=ORANGE,
                label="waiting for input",
            )
            name = textwrap.fill(plain(run.name), 90 // len(runs))
            axes.set(title=f"{name}\n{run.wait_share:.0%} waiting once steady", xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(axis="y")
        panels[0].set_ylabel("seconds")
        panels[0].set_ylim(0, 1.05 * max(run.epochs["seconds"].max() for run in runs))
        drawn.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)


def learning_curves(*runs: "Run", title: str = "", baseline: float | None = None) -> None:
    """Loss and the first other metric by epoch. `baseline` marks the majority class's accuracy."""
    timings = ("seconds", "wait_seconds", "images", "loss", "learning_rate")
    others = [name for name in runs[0].epochs if name not in timings and name[:4] != "val_"]
    metrics = ["loss", *others[:1]]
    with figure(title, 3.2 + 0.2 * len(runs)) as drawn:
        panels = drawn.subplots(1, len(metrics), squeeze=False)[0]
        for axes, metric in zip(panels, metrics, strict=True):
            for index, run in enumerate(runs):
                look = {"color": f"C{index}", "marker": _MARKERS[index % 8], "markersize": 4}
                for column, part, line in [
                    (metric, "training", "--"),
                    (f"val_{metric}", "validation", "-"),
                ]:
                    if column in run.epochs:
                        label = f"{plain(run.name)}, {part}"
                        axes.plot(run.epochs[column].dropna(), line, label=label, **look)
            axes.set(xlabel="epoch", ylabel=plain(metric))
            if "accuracy" in metric:
                axes.set(ylim=(0, 1.03), ylabel=f"{metric} (share correct)")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(axis="y")
        if baseline is not None:
            panels[-1].axhline(
                baseline, color=GREY, linestyle=":", label="always the commonest class"
            )
        drawn.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=2)


def _label_rows(axes: Axes, names: pd.Index, unit: str) -> None:
    axes.set_yticks(range(len(names)), [plain(name) for name in names])
    axes.set(xlabel=plain(unit), ylim=(len(names) - 0.4, -0.6))
    axes.margins(x=0.12)
    axes.grid(axis="x")
