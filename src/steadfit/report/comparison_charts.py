"""The charts that compare a dataset's runs, or a grid's cells."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator, StrMethodFormatter

from steadfit.metrics import Metric
from steadfit.report.contents import Comparison
from steadfit.report.drawing import (
    BLUE,
    GREY,
    WHITE,
    chart,
    logarithmic,
    mark_probe,
    new_axes,
    run_colour,
    share_label,
    tick_label,
)
from steadfit.schema.grid import Factor
from steadfit.schema.model import mean_history
from steadfit.statistics.intervals import Interval
from steadfit.tasks.registry import find_metric


class Scale(NamedTuple):
    """The range of scores that a chart has room for."""

    low: float
    high: float

    @property
    def limits(self) -> tuple[float, float]:
        room = 0.1 * (self.high - self.low) or 0.01
        return self.low - room, self.high + room

    def holds(self, score: Interval) -> bool:
        return self.low <= score.value <= self.high

    def edge(self, value: float) -> float:
        """Returns where to mark a value that is off the scale."""
        low, high = self.limits
        return (low + self.low) / 2 if value < self.low else (high + self.high) / 2


def scale_for(metric: Metric, guessing: float, scores: Sequence[Interval]) -> Scale:
    """Leaves out a failure, which would flatten the rest.

    That is a score which is nearer to guessing than to the best one, and further from the rest than their whole range.
    """
    best = max((score.value for score in scores), key=lambda value: metric.direction * value)
    halfway = min(metric.direction * (best + guessing) / 2, metric.direction * best)
    sound = [score for score in scores if metric.direction * score.value >= halfway]
    low, high = min(score.low for score in sound), max(score.high for score in sound)
    near = [score for score in scores if 2 * low - high <= score.value <= 2 * high - low]
    return Scale(min(score.low for score in near), max(score.high for score in near))


def runs_scale(comparison: Comparison) -> Scale:
    return scale_for(comparison.metric, comparison.test_set.floor, [result.test for result in comparison.results])


@chart
def validation_curves(comparison: Comparison) -> Axes:
    """Draws each run's validation score by epoch. A run with no epochs is a dashed line."""
    results = comparison.results
    metric = find_metric(results[0].manifest.metric)
    axes = new_axes("epoch", f"validation {metric.title}", metric.percent)
    starts, lengths, late_scores = [], [], {}
    for place, result in enumerate(results):
        curve = mean_history(result.manifest.described_fits())
        epochs, scores = [point.epoch for point in curve], [point.val_score for point in curve]
        colour = run_colour(place)
        if result.manifest.model.members:  # a blend's curve is only its network's
            scores = [result.metrics["val"].get(metric.name, scores[-1])]
        if result.manifest.model.members or not result.manifest.layers:  # it has no epochs
            axes.axhline(scores[0], color=colour, linewidth=1.2, linestyle="--", label=result.run)
            late_scores[place] = scores
            continue
        marker = "o" if len(curve) == 1 else ""
        width = 0.7 if colour == GREY else 1.7
        layer = 100 - min(place, 90)  # the leader lies on top
        axes.plot(epochs, scores, color=colour, linewidth=width, marker=marker, zorder=layer, label=result.run)
        lengths.append(epochs[-1])
        mark_probe(axes, epochs, scores, color=colour)
        starts.append(epochs[0])
        late_scores[place] = scores[len(scores) // 8 :] + (scores[:1] if epochs[0] == 0 else [])
    if lengths and max(lengths) > 10 * min(lengths):
        if min(starts) > 0:
            logarithmic(axes, StrMethodFormatter("{x:g}"))
        else:  # a logarithmic axis has no place for a probe, so the first epoch is linear
            axes.set_xscale("symlog", linthresh=1, linscale=0.5)
            axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator())
            axes.set_xlim(0, 1.1 * max(lengths))
    # The first epochs are far worse than the rest, and would flatten the part where the runs differ.
    scale = runs_scale(comparison)
    shown = [score for place, result in enumerate(results) if scale.holds(result.test) for score in late_scores[place]]
    low, high = min(shown), max(shown)
    room = max(0.005 * (abs(high) if metric.relative else 1), 0.12 * (high - low))
    axes.set_ylim(max(low - room, metric.bounds[0]), high + room)
    return axes


@chart
def score_against(comparison: Comparison, costs: Sequence[float | None], label: str) -> Axes:
    """Draws each run's test score and interval, marked with its place on validation."""
    axes = new_axes(label, f"test {comparison.metric.title}", comparison.metric.percent)
    scale = runs_scale(comparison)
    axes.set_ylim(scale.limits)
    for place, (result, cost) in enumerate(zip(comparison.results, costs, strict=True)):
        if cost:
            test, colour = result.test, run_colour(place)
            layer = 100 - min(place, 90)  # the leader lies on top
            height, marker = test.value, "o"
            if scale.holds(test):
                axes.vlines(cost, test.low, test.high, color=colour, alpha=0.4, linewidth=1.5)
            else:
                height, marker = scale.edge(test.value), "v" if test.value < scale.low else "^"
            name = f"{place + 1}: {result.run}"
            axes.plot(cost, height, marker, color=colour, markersize=14, mec=WHITE, zorder=layer, label=name)
            look: dict[str, Any] = {"color": WHITE, "size": 8, "weight": "bold", "zorder": layer + 0.5}
            axes.text(cost, height, str(place + 1), ha="center", va="center_baseline", **look)
    known = [cost for cost in costs if cost]
    if max(known) > 20 * min(known):
        logarithmic(axes, EngFormatter(sep="") if min(known) > 10 else StrMethodFormatter("{x:g}"))
        axes.margins(x=0.1)
    else:
        axes.set_xlim(0, 1.15 * max(known))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if max(known) > 1000 else StrMethodFormatter("{x:g}"))
    return axes


@chart
def factor_curves(
    factor: Factor, lines: dict[str, list[Interval | None]], metric: Metric, split: str, guessing: float
) -> Axes:
    """Draws the score against a numeric factor, with any band. A cross marks a cell that diverged."""
    axes = new_axes(factor.name, f"{split} {metric.title}", metric.percent)
    order = np.argsort(np.array(factor.values))
    x = np.array(factor.values, float)[order]
    scale = scale_for(metric, guessing, [score for line in lines.values() for score in line if score])
    worst = scale.edge(-metric.direction * np.inf)
    for place, (name, line) in enumerate(lines.items()):
        colour = run_colour(place)
        value, low, high = np.array([astuple(score) if score else [np.nan] * 3 for score in line])[order].T
        axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(x, value, "o-", color=colour, linewidth=1.7, markersize=4.5, label=name)
        is_off = (value < scale.low) | (value > scale.high)
        for failed, marker in ((np.isnan(value), "x"), (is_off, "v" if metric.direction > 0 else "^")):
            axes.plot(x[failed], np.full(failed.sum(), worst), marker, color=colour)
    axes.set_ylim(scale.limits)
    if 0 < 10 * x[0] <= x[-1]:
        logarithmic(axes, "{x:g}")
    else:
        axes.xaxis.set(major_locator=MaxNLocator(6, steps=[1, 2, 5, 10]), major_formatter=tick_label)
    return axes


# A page draws the next two itself, so they are only for print.


class Headings(NamedTuple):
    title: str
    names: Sequence[str]


@chart
def interval_rows(rows: dict[str, Interval], label: str, is_share: bool, scale: Scale | None = None) -> Axes:
    """Draws each value with its interval. Without a `scale` they are differences, and get a line at zero."""
    axes = new_axes(label, "")
    axes.figure.set_figheight(0.6 + 0.25 * len(rows))  # type: ignore[union-attr]
    for place, row in enumerate(rows.values()):
        if scale and not scale.holds(row):
            axes.plot(scale.edge(row.value), place, "<" if row.value < scale.low else ">", color=BLUE)
        else:
            axes.hlines(place, row.low, row.high, color=BLUE, linewidth=1.5)
            axes.plot(row.value, place, "o", color=BLUE)
    if scale:
        axes.set_xlim(scale.limits)
    else:
        axes.axvline(0, color=GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if is_share:
        axes.xaxis.set_major_formatter(share_label if scale else lambda value, _: tick_label(100 * value))
    else:
        axes.xaxis.set_major_formatter(tick_label)
    return axes


@chart
def shaded_table(shades: np.ndarray, texts: list[list[str]], rows: Headings, columns: Headings) -> Axes:
    """`shades` are from 0 to 1. A table without `texts` is too large for any, and for its headings too."""
    axes = new_axes(columns.title, rows.title, shares=False)
    axes.grid(False)
    axes.pcolormesh(shades, cmap="Blues", vmin=0, vmax=1.15, rasterized=not texts)
    axes.invert_yaxis()
    if texts:
        axes.figure.set_size_inches(0.8 + 0.55 * len(columns.names), 0.6 + 0.3 * len(rows.names))  # type: ignore[union-attr]
        turned: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, columns.names)) > 6 else {}
        axes.set_xticks(np.arange(len(columns.names)) + 0.5, columns.names, **turned)
        axes.set_yticks(np.arange(len(rows.names)) + 0.5, rows.names)
        for (row, column), shade in np.ndenumerate(shades):
            colour = WHITE if shade > 0.65 else "black"
            axes.text(column + 0.5, row + 0.5, texts[row][column], ha="center", va="center", size=8, color=colour)
    return axes
