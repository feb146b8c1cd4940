"""The charts of one run."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter

from steadfit.metrics import Metric
from steadfit.models.trained.manifest import Manifest
from steadfit.report.contents import Abstention
from steadfit.report.drawing import BLUE, GREY, ORANGE, WHITE, chart, logarithmic, mark_probe, new_axes, tick_label
from steadfit.schema.model import Growth, LayerCurves, mean_history
from steadfit.tasks.registry import find_metric

NAMED_LAYERS = 8  # in a legend
SPLIT_NAMES = {"train": "training", "val": "validation"}


@chart
def learning_curves(manifest: Manifest, figure: str) -> Axes:
    """`figure` is `loss`, `accuracy` or `score`. The best seed is bold, and a dot marks each seed's kept epoch."""
    colours = {"val": BLUE} if figure == "score" else {"train": ORANGE, "val": BLUE}
    title = find_metric(manifest.metric, manifest.task).title if figure == "score" else figure
    axes = new_axes("epoch", title, shares=figure == "accuracy")
    for seed in manifest.seeds:
        best = seed == manifest.best_seed
        history, kept = mean_history(manifest.described_fits(seed)), manifest.kept(seed)
        look: dict[str, Any] = {"alpha": 1 if best else 0.3, "zorder": 3 if best else 2}
        epochs = [point.epoch for point in history]
        for split, colour in colours.items():
            values = [getattr(point, f"{split}_{figure}") for point in history]
            marker = "s" if len(epochs) == 1 else ""
            label = SPLIT_NAMES[split] if best else ""
            axes.plot(epochs, values, color=colour, linewidth=1.8 if best else 1, marker=marker, label=label, **look)
            mark_probe(axes, epochs, values, color=colour, **look)
        height = np.interp(kept.epoch, epochs, values)  # on the validation curve, which was drawn last
        axes.plot(kept.epoch, height, "o", color=BLUE, mec=WHITE, clip_on=False, **look)
        if best:
            axes.axvline(kept.epoch, color=GREY, linestyle=":", linewidth=1.2)
    axes.set_xlim(left=0)
    if figure == "loss":
        axes.set_ylim(bottom=0)
    return axes


@chart
def logged_curves(manifest: Manifest, name: str) -> Axes:
    """Draws a value that a callback logged. The best seed is bold."""
    axes = new_axes("epoch", name, shares=False)
    for seed in manifest.seeds:
        points = [point for point in mean_history(manifest.described_fits(seed)) if name in point.logged]
        look: dict[str, Any] = {"linewidth": 1.8} if seed == manifest.best_seed else {"linewidth": 1, "alpha": 0.3}
        values = [point.logged[name] for point in points]
        axes.plot([point.epoch for point in points], values, color=BLUE, marker=".", markevery=[0], **look)
    return axes


def layer_colour(curves: LayerCurves, place: int) -> str:
    """From blue to orange, in shades that show on a light page and on a dark one."""
    scale = LinearSegmentedColormap.from_list("depth", ["#2f7de1", "#2fa88a", "#d6a21b", "#e0482d"])
    return to_hex(scale(place / max(1, len(curves.layers) - 1)))


def legend_places(curves: LayerCurves) -> list[int]:
    return sorted({*np.linspace(0, len(curves.layers) - 1, NAMED_LAYERS).round().astype(int).tolist()})


@chart
def layer_chart(curves: LayerCurves, figure: str) -> Axes:
    """Draws a line for each layer. Gradients and updates differ by powers of ten, so their axis is logarithmic."""
    values, is_share = curves.figures[figure], figure in ("dead", "saturated")
    axes = new_axes("step", figure.replace("_", " "), shares=is_share)
    for place, line in enumerate(values.T):
        label = curves.layers[place] if place in legend_places(curves) else ""
        axes.plot(curves.steps, line, color=layer_colour(curves, place), linewidth=1.5, label=label)
    if is_share:
        axes.set_ylim(-0.02, 1.02)
    elif figure == "weight_norm":
        axes.set_ylim(bottom=0)
    elif (values > 0).any():
        positive = values[values > 0]
        low, high = math.floor(math.log10(positive.min())), math.floor(math.log10(positive.max())) + 1
        axes.set(yscale="log", ylim=(10.0 ** max(low, high - 12), 10.0**high))
        shown = "{x:g}" if figure != "update_size" else lambda value, _: f"{100 * value:g}%"
        axes.yaxis.set(major_locator=LogLocator(numticks=7), major_formatter=shown, minor_locator=NullLocator())
    axes.set_position((0.17, 0.16, 0.79, 0.81))  # for labels such as 0.0001%
    return axes


@chart
def rate_chart(curves: LayerCurves) -> Axes:
    axes = new_axes("step", "learning rate", shares=False)
    axes.plot(curves.steps, curves.learning_rate, ".-", color=BLUE, linewidth=1.5)
    axes.set(ylim=(0, 1.05 * curves.learning_rate.max() or 1), position=(0.17, 0.16, 0.79, 0.81))
    return axes


def forecast(metric: Metric, growth: Growth) -> tuple[float, float, float]:
    """Returns the likely score with twice as many examples, and the two ends of its range."""
    likely, *ends = (growth.scores[-1] + metric.direction * gain for gain in (growth.gain, growth.low, growth.high))
    return likely, min(ends), max(ends)


@chart
def growth_chart(metric: Metric, growth: Growth) -> Axes:
    """Each step to the right doubles the examples. The last is the forecast, with its range."""
    likely, low, high = forecast(metric, growth)
    now, twice = growth.examples[-1], 2 * growth.examples[-1]
    axes = new_axes("training examples", f"validation {metric.title}", metric.percent)
    axes.fill([now, twice, twice], [growth.scores[-1], low, high], color=ORANGE, alpha=0.2, linewidth=0)
    axes.plot([now, twice], [growth.scores[-1], likely], "--", color=ORANGE, linewidth=1.8, label="forecast")
    axes.plot(growth.examples, growth.scores, "o-", color=BLUE, linewidth=1.8)
    logarithmic(axes, "{x:,.0f}")
    axes.set_xticks([*growth.examples, twice])
    return axes


@chart
def precision_recall_plot(precision: np.ndarray, recall: np.ndarray) -> Axes:
    axes = new_axes("recall", "precision")
    axes.axhline(precision[0], color=GREY, linestyle="--", linewidth=1)
    axes.step(recall, precision, where="post", color=BLUE, linewidth=1.8)
    return _unit_square(axes)


@chart
def reliability_plot(
    confidence: np.ndarray, accuracy: np.ndarray, counts: np.ndarray, title: str = "confidence"
) -> Axes:
    axes = new_axes(title, "share that came true")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    sizes = 14 + 220 * np.sqrt(counts / counts.sum())
    axes.scatter(confidence, accuracy, sizes, color=BLUE, edgecolors=WHITE, zorder=3, clip_on=False)
    return _unit_square(axes)


@chart
def abstention_plot(val: Abstention, test: Abstention) -> Axes:
    axes = new_axes("share answered", "test score")
    for column, colour, label in ((1, BLUE, "accuracy"), (2, ORANGE, "recall")):
        axes.plot(*val.curve[:, [0, column]].T, color=colour, linewidth=1, alpha=0.4)
        axes.plot(*test.curve[:, [0, column]].T, color=colour, linewidth=1.8, marker="o", markevery=[-1], label=label)
    _share_axis(axes)
    return axes


@chart
def number_plot(y: np.ndarray, outputs: np.ndarray, as_errors: bool) -> Axes:
    """Draws the true values, or the errors, against the predictions. Those outside their interval are orange."""
    predicted, low, high = outputs.T
    inside = (low <= y) & (y <= high)
    heights = y - predicted if as_errors else y
    axes = new_axes("predicted", "error" if as_errors else "true", shares=False)
    dots: dict[str, Any] = {"markersize": 4 if len(y) > 500 else 7, "markeredgewidth": 0}
    for rows, colour, alpha, label in ((inside, BLUE, 0.5, "inside its interval"), (~inside, ORANGE, 0.9, "outside")):
        axes.plot(predicted[rows], heights[rows], ".", color=colour, alpha=alpha, label=label, **dots)
    ends = [predicted.min(), predicted.max()]
    axes.plot(ends, [0, 0] if as_errors else ends, color=GREY, linestyle="--", linewidth=1.2)
    axes.xaxis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=tick_label)
    return axes


def _share_axis(axes: Axes) -> None:
    axes.set(xlim=(0, 1.02), xticks=np.linspace(0, 1, 6))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _unit_square(axes: Axes) -> Axes:
    _share_axis(axes)
    axes.set_ylim(-0.02, 1.04)
    return axes
