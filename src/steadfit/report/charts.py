"""Line and scatter charts as SVG. They hold no text of the user's: titles and legends are part of the page."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter, StrMethodFormatter

from steadfit.metrics import Metric
from steadfit.models.trained.manifest import Manifest
from steadfit.report.contents import Abstention, Comparison, RunResult
from steadfit.report.pictures import data_url
from steadfit.schema.model import Growth, LayerCurves, mean_history
from steadfit.tasks.registry import find_metric

BLUE, ORANGE, GREY = "#1f5fa8", "#c86214", "#8a929c"
RUN_COLOURS = (BLUE, ORANGE, "#1c8560", "#8e4fa8", "#c03a5b", "#1790a8", "#8c7410", "#5b4636")
WHITE, AXIS, LABEL, GRID = "#ffffff", "#c5cad1", "#59626e", "#e8eaee"
DARK_RUN_COLOURS = ("#70aaf0", "#f0964b", "#52c49a", "#c58ce0", "#f27d9a", "#55cde0", "#d4bb4a", "#c2a58e")
IN_THE_DARK = {WHITE: "#14181d", AXIS: "#5d6772", LABEL: "#a0aab6", GRID: "#2c333c"}
IN_THE_DARK |= zip(RUN_COLOURS, DARK_RUN_COLOURS, strict=True)
NAMED_LAYERS = 8  # in a legend

STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser draws the text
    "svg.hashsalt": "steadfit",  # else ids are random
    "font.size": 11,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": AXIS,
    "axes.labelcolor": LABEL,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": AXIS,
    "xtick.labelcolor": LABEL,
    "ytick.labelcolor": LABEL,
    "ytick.left": False,
}


def run_colour(place: int) -> str:
    """Too many colours cannot be told apart, so the runs at the back share grey."""
    return RUN_COLOURS[place] if place < len(RUN_COLOURS) else GREY


def themed(css: str) -> str:
    """Gives each colour its partner for the dark theme."""
    return re.sub("|".join(IN_THE_DARK), lambda found: f"light-dark({found[0]}, {IN_THE_DARK[found[0]]})", css)


def tick_label(value: float, _: Any = None) -> str:
    return EngFormatter(sep="")(value) if abs(value) >= 10_000 else f"{round(value, 12) + 0.0:g}"


@contextmanager
def _chart(x_label: str, shares: bool = True) -> Iterator[Axes]:
    with mpl.rc_context():
        mpl.rcdefaults()  # a user's matplotlibrc must not change the report
        mpl.rcParams.update(STYLE)
        # Fixed margins: a layout engine would draw the figure twice.
        axes = Figure(figsize=(4.6, 3.1)).add_axes((0.135, 0.16, 0.825, 0.81), xlabel=x_label)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        if shares:
            axes.yaxis.set_major_formatter(
                lambda value, _: f"{round(100 * value, 3):g}%" if -1e-9 < value < 1 + 1e-9 else ""
            )
        else:
            axes.yaxis.set_major_formatter(tick_label)
        yield axes


def _svg(axes: Axes) -> str:
    buffer = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(
        buffer, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    svg = themed(buffer.getvalue()).replace("<svg ", '<svg style="color-scheme: light dark" ', 1)
    return data_url("svg+xml", svg.encode())


def _logarithmic(axes: Axes, formatter: Any) -> None:
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=LogLocator(numticks=7), major_formatter=formatter, minor_locator=NullLocator())


def _share_axis(axes: Axes) -> None:
    axes.set(xlim=(0, 1.02), xticks=np.linspace(0, 1, 6))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _unit_square(axes: Axes) -> Axes:
    _share_axis(axes)
    axes.set_ylim(-0.02, 1.04)
    return axes


def _mark_probe(axes: Axes, epochs: list[float], values: list[float], **look: Any) -> None:
    """Marks the probe, with which a fine-tuned model's curve starts at epoch 0."""
    if epochs[0] == 0:
        axes.plot(0, values[0], "D", markersize=7, markerfacecolor=WHITE, clip_on=False, **look)


# The charts of one run


def learning_curves(manifest: Manifest, figure: str) -> str:
    """`figure` is `loss`, `accuracy` or `score`. The best seed is bold, and a dot marks each seed's kept epoch."""
    colours = {"val": BLUE} if figure == "score" else {"train": ORANGE, "val": BLUE}
    with _chart("epoch", shares=figure == "accuracy") as axes:
        for seed in manifest.seeds:
            best = seed == manifest.best_seed
            history, kept = mean_history(manifest.fits_of(seed)), manifest.kept(seed)
            look: dict[str, Any] = {"alpha": 1 if best else 0.3, "zorder": 3 if best else 2}
            epochs = [point.epoch for point in history]
            for split, colour in colours.items():
                values = [getattr(point, f"{split}_{figure}") for point in history]
                marker = "s" if len(epochs) == 1 else ""
                axes.plot(epochs, values, color=colour, linewidth=1.8 if best else 1, marker=marker, **look)
                _mark_probe(axes, epochs, values, color=colour, **look)
            height = np.interp(kept.epoch, epochs, values)  # on the validation curve, which was drawn last
            axes.plot(kept.epoch, height, "o", color=BLUE, mec=WHITE, clip_on=False, **look)
            if best:
                axes.axvline(kept.epoch, color=GREY, linestyle=":", linewidth=1.2)
        axes.set_xlim(left=0)
        if figure == "loss":
            axes.set_ylim(bottom=0)
        return _svg(axes)


def logged_curves(manifest: Manifest, name: str) -> str:
    """Draws a value that a callback logged. The best seed is bold."""
    with _chart("epoch", shares=False) as axes:
        for seed in manifest.seeds:
            points = [point for point in mean_history(manifest.fits_of(seed)) if name in point.logged]
            look: dict[str, Any] = {"linewidth": 1.8} if seed == manifest.best_seed else {"linewidth": 1, "alpha": 0.3}
            values = [point.logged[name] for point in points]
            axes.plot([point.epoch for point in points], values, color=BLUE, marker=".", markevery=[0], **look)
        return _svg(axes)


def layer_colour(curves: LayerCurves, place: int) -> str:
    """From blue to orange, in shades that show on a light page and on a dark one."""
    scale = LinearSegmentedColormap.from_list("depth", ["#2f7de1", "#2fa88a", "#d6a21b", "#e0482d"])
    return to_hex(scale(place / max(1, len(curves.layers) - 1)))


def legend_places(curves: LayerCurves) -> list[int]:
    return sorted({*np.linspace(0, len(curves.layers) - 1, NAMED_LAYERS).round().astype(int).tolist()})


def layer_chart(curves: LayerCurves, figure: str) -> str:
    """Draws a line for each layer. Gradients and updates differ by powers of ten, so their axis is logarithmic."""
    values, is_share = curves.figures[figure], figure in ("dead", "saturated")
    with _chart("step", shares=is_share) as axes:
        for place, line in enumerate(values.T):
            axes.plot(curves.steps, line, color=layer_colour(curves, place), linewidth=1.5)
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
        return _svg(axes)


def rate_chart(curves: LayerCurves) -> str:
    with _chart("step", shares=False) as axes:
        axes.plot(curves.steps, curves.learning_rate, ".-", color=BLUE, linewidth=1.5)
        axes.set(ylim=(0, 1.05 * curves.learning_rate.max() or 1), position=(0.17, 0.16, 0.79, 0.81))
        return _svg(axes)


def forecast(metric: Metric, growth: Growth) -> tuple[float, float, float]:
    """Returns the likely score with twice as many examples, and the two ends of its range."""
    likely, *ends = (growth.scores[-1] + metric.direction * gain for gain in (growth.gain, growth.low, growth.high))
    return likely, min(ends), max(ends)


def growth_chart(metric: Metric, growth: Growth) -> str:
    """Each step to the right doubles the examples. The last is the forecast, with its range."""
    likely, low, high = forecast(metric, growth)
    now, twice = growth.examples[-1], 2 * growth.examples[-1]
    with _chart("training examples", metric.percent) as axes:
        axes.fill([now, twice, twice], [growth.scores[-1], low, high], color=ORANGE, alpha=0.2, linewidth=0)
        axes.plot([now, twice], [growth.scores[-1], likely], "--", color=ORANGE, linewidth=1.8)
        axes.plot(growth.examples, growth.scores, "o-", color=BLUE, linewidth=1.8)
        _logarithmic(axes, "{x:,.0f}")
        axes.set_xticks([*growth.examples, twice])
        return _svg(axes)


def precision_recall_plot(precision: np.ndarray, recall: np.ndarray) -> str:
    with _chart("recall") as axes:
        axes.axhline(precision[0], color=GREY, linestyle="--", linewidth=1)
        axes.step(recall, precision, where="post", color=BLUE, linewidth=1.8)
        return _svg(_unit_square(axes))


def reliability_plot(
    confidence: np.ndarray, accuracy: np.ndarray, counts: np.ndarray, title: str = "confidence"
) -> str:
    with _chart(title) as axes:
        axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
        sizes = 14 + 220 * np.sqrt(counts / counts.sum())
        axes.scatter(confidence, accuracy, sizes, color=BLUE, edgecolors=WHITE, zorder=3, clip_on=False)
        return _svg(_unit_square(axes))


def abstention_plot(val: Abstention, test: Abstention) -> str:
    with _chart("share answered") as axes:
        for column, colour in ((1, BLUE), (2, ORANGE)):
            axes.plot(*val.curve[:, [0, column]].T, color=colour, linewidth=1, alpha=0.4)
            axes.plot(*test.curve[:, [0, column]].T, color=colour, linewidth=1.8, marker="o", markevery=[-1])
        _share_axis(axes)
        return _svg(axes)


def number_plot(y: np.ndarray, outputs: np.ndarray, as_errors: bool) -> str:
    """Draws the true values, or the errors, against the predictions. Those outside their interval are orange."""
    predicted, low, high = outputs.T
    inside = (low <= y) & (y <= high)
    heights = y - predicted if as_errors else y
    with _chart("predicted", shares=False) as axes:
        dots: dict[str, Any] = {"markersize": 4 if len(y) > 500 else 7, "markeredgewidth": 0}
        for rows, colour, alpha in ((inside, BLUE, 0.5), (~inside, ORANGE, 0.9)):
            axes.plot(predicted[rows], heights[rows], ".", color=colour, alpha=alpha, **dots)
        ends = [predicted.min(), predicted.max()]
        axes.plot(ends, [0, 0] if as_errors else ends, color=GREY, linestyle="--", linewidth=1.2)
        axes.xaxis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=tick_label)
        return _svg(axes)


# The charts that compare a dataset's runs


def validation_curves(results: Sequence[RunResult]) -> str:
    """Draws each run's validation score by epoch. A run with no epochs is a dashed line."""
    metric = find_metric(results[0].manifest.metric)
    with _chart("epoch", metric.percent) as axes:
        starts, lengths, late_scores = [], [], []
        for place, result in enumerate(results):
            curve = mean_history(result.manifest.fits)
            epochs, scores = [point.epoch for point in curve], [point.val_score for point in curve]
            colour = run_colour(place)
            if result.manifest.model.members:  # a blend's curve is only its network's
                scores = [result.metrics["val"].get(metric.name, scores[-1])]
            if result.manifest.model.members or not result.manifest.layers:  # it has no epochs
                axes.axhline(scores[0], color=colour, linewidth=1.2, linestyle="--")
                late_scores += scores
                continue
            marker = "o" if len(curve) == 1 else ""
            width = 0.7 if colour == GREY else 1.7
            axes.plot(epochs, scores, color=colour, linewidth=width, marker=marker, zorder=100 - min(place, 90))
            lengths.append(epochs[-1])
            _mark_probe(axes, epochs, scores, color=colour)
            starts.append(epochs[0])
            late_scores += scores[len(scores) // 8 :] + (scores[:1] if epochs[0] == 0 else [])
        if lengths and max(lengths) > 10 * min(lengths):
            if min(starts) > 0:
                _logarithmic(axes, StrMethodFormatter("{x:g}"))
            else:  # a logarithmic axis has no place for a probe, so the first epoch is linear
                axes.set_xscale("symlog", linthresh=1, linscale=0.5)
                axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator())
                axes.set_xlim(0, 1.1 * max(lengths))
        # The first epochs are far worse than the rest, and would flatten the part where the runs differ.
        low, high = min(late_scores), max(late_scores)
        room = max(0.005 * (abs(high) if metric.relative else 1), 0.12 * (high - low))
        axes.set_ylim(max(low - room, metric.bounds[0]), high + room)
        return _svg(axes)


def score_against(comparison: Comparison, costs: Sequence[float | None], label: str) -> str:
    """Draws each run's test score and interval, marked with its place on validation."""
    with _chart(label, comparison.metric.percent) as axes:
        for place, (result, cost) in enumerate(zip(comparison.results, costs, strict=True)):
            if cost:
                test, colour = result.test, run_colour(place)
                layer = 100 - min(place, 90)  # the leader lies on top
                axes.plot([cost, cost], [test.low, test.high], color=colour, alpha=0.4, linewidth=1.5)
                axes.plot(cost, test.value, "o", color=colour, markersize=14, mec=WHITE, zorder=layer)
                look: dict[str, Any] = {"color": WHITE, "size": 8, "weight": "bold", "zorder": layer + 0.5}
                axes.text(cost, test.value, str(place + 1), ha="center", va="center_baseline", **look)
        known = [cost for cost in costs if cost]
        if max(known) > 20 * min(known):
            _logarithmic(axes, EngFormatter(sep="") if min(known) > 10 else StrMethodFormatter("{x:g}"))
            axes.margins(x=0.1)
        else:
            axes.set_xlim(0, 1.15 * max(known))
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if max(known) > 1000 else StrMethodFormatter("{x:g}"))
        return _svg(axes)
