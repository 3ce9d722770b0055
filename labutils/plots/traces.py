"""Figures of a profiler trace, drawn in the notebook with no server."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from labutils.plots import style
from labutils.plots.style import figure, number, plain

if TYPE_CHECKING:
    from labutils.measure.trace import Profile

_LOOKS = {
    "step": ("training step", style.BLUE),
    "wait": ("waiting for input", style.ORANGE),
    "device": ("GPU busy", "black"),
    "read": ("read", style.YELLOW),
    "decode": ("decode", style.GREEN),
    "resize": ("resize", style.SKY),
    "python": ("Python code", style.PURPLE),
    "other": ("other pipeline work", style.GREY),
}
_MOST_LANES = 6


def profile(run: Any, title: str = "", steps: int = 6) -> None:
    """A profiled run in three panels: step times, the cost of each stage, and a timeline."""
    traced = _profile_of(run)
    with figure(title or traced.name, 5.4) as drawn:
        upper, lower = drawn.subfigures(2, 1, squeeze=False, height_ratios=[1.2, 1])[:, 0]
        left, right = upper.subplots(1, 2)
        _draw_steps(left, traced)
        kinds = _draw_stages(right, traced)
        axes = lower.subplots()
        kinds |= _draw_timeline(axes, traced, _end_ms(traced, steps))
        axes.set(title="Timeline of the first steps", xlabel="milliseconds")
        _add_legend(drawn, kinds)


def timeline(*runs: Any, title: str = "", steps: int = 6) -> None:
    """The first steps of each run or profile on one time axis, with a lane for each thread."""
    profiles = [_profile_of(run) for run in runs]
    with figure(title, 1.2 + 1.35 * len(profiles)) as drawn:
        panels = drawn.subplots(len(profiles), sharex=True, squeeze=False)[:, 0]
        kinds: set[str] = set()
        for axes, traced in zip(panels, profiles, strict=True):
            kinds |= _draw_timeline(axes, traced, _end_ms(traced, steps))
            axes.set_title(f"{plain(traced.name)}: {traced.wait_share:.0%} waiting")
        longest = max(_end_ms(traced, steps) for traced in profiles)
        panels[-1].set(xlim=(0, longest), xlabel="milliseconds")
        _add_legend(drawn, kinds)


def _profile_of(run: Any) -> "Profile":
    traced = getattr(run, "profile", run)
    if traced is None:
        raise ValueError(f"{run.name!r} has no trace. Train with timed_fit(..., profile=True).")
    return traced


def _end_ms(traced: "Profile", steps: int) -> float:
    last = traced.steps.head(steps).iloc[-1]
    return float(last["start_ms"] + last["total_ms"])


def _draw_steps(axes: Axes, traced: "Profile") -> None:
    table = traced.steps
    axes.bar(table.index, table["compute_ms"], color=style.BLUE)
    axes.bar(table.index, table["wait_ms"], bottom=table["compute_ms"], color=style.ORANGE)
    if "device_ms" in table:
        axes.bar(table.index, table["device_ms"], width=0.3, color="black")
    axes.set(title=f"Step time: {traced.wait_share:.0%} waiting", xlabel="step")
    axes.set(ylabel="milliseconds", ylim=(0, 1.05 * table["total_ms"].max()))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y")


def _draw_stages(axes: Axes, traced: "Profile") -> set[str]:
    top = traced.stages.head(5)
    colours = [_LOOKS[kind][1] for kind in top["kind"]]
    drawn_bars = axes.barh(range(len(top)), top["ms_per_step"], 0.65, color=colours)
    axes.bar_label(drawn_bars, [number(round(ms, 2)) for ms in top["ms_per_step"]], padding=3)
    axes.set_yticks(range(len(top)), [plain(stage) for stage in top.index])
    axes.set(title="Costliest pipeline stages", ylim=(4.6, -0.6))
    axes.set_xlabel("milliseconds per step, all threads")
    axes.margins(x=0.18)
    return set(top["kind"])


def _draw_timeline(axes: Axes, traced: "Profile", end: float) -> set[str]:
    events = traced.events[traced.events["start_ms"] < end]
    events = events.assign(duration_ms=events["duration_ms"].clip(upper=end - events["start_ms"]))
    steps = traced.steps[traced.steps["start_ms"] < end - 1e-6]
    spans = list(zip(steps["start_ms"], steps["total_ms"], strict=True))
    axes.broken_barh(spans, (-0.4, 0.8), color=style.BLUE)
    lanes = {"training loop": events[events["kind"] == "wait"]}
    if "device_ms" in steps:
        lanes["GPU"] = events[events["kind"] == "device"]
    work = events[events["thread"] >= 0]
    busy = work.groupby("thread")["duration_ms"].sum().nlargest(_MOST_LANES)
    for place, thread in enumerate(busy[busy >= 0.02 * busy.max()].index, start=1):
        lanes[f"pipeline thread {place}"] = work[work["thread"] == thread]

    kinds = {"step"}
    for row, lane in enumerate(lanes.values()):
        kinds |= _draw_lane(axes, row, lane, end)
    axes.vlines(steps["start_ms"], -0.4, 0.4, color="white", linewidth=1)
    axes.set_yticks(range(len(lanes)), list(lanes))
    axes.set(xlim=(0, end), ylim=(max(len(lanes), 3) - 0.4, -0.6))
    return kinds


def _draw_lane(axes: Axes, row: int, lane: pd.DataFrame, end: float) -> set[str]:
    visible = set()
    for kind, group in lane.groupby("kind"):
        spans = list(zip(group["start_ms"], group["duration_ms"], strict=True))
        # A white edge parts neighbours, but would hide a short event altogether.
        edges = [0.5 if duration > end / 150 else 0 for _, duration in spans]
        colour = _LOOKS[str(kind)][1]
        axes.broken_barh(spans, (row - 0.4, 0.8), facecolor=colour, edgecolor="w", linewidth=edges)
        if group["duration_ms"].sum() > end / 500:
            visible.add(str(kind))
    return visible


def _add_legend(drawn: Figure, kinds: set[str]) -> None:
    shown = [look for kind, look in _LOOKS.items() if kind in kinds | {"wait"}]
    handles = [Patch(color=colour, label=label) for label, colour in shown]
    drawn.legend(handles=handles, loc="outside lower center", ncols=4 if len(shown) > 6 else 6)
