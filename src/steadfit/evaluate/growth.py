"""Puts into words what `train` found about more training examples."""

from typing import NamedTuple

from steadfit.evaluate.best_seed import BestSeed
from steadfit.metrics import Metric
from steadfit.metrics.interface import significant
from steadfit.report.growth_chart import growth_chart
from steadfit.schema.model import Growth
from steadfit.statistics.verdicts import NEGLIGIBLE, NEGLIGIBLE_SHARE


class MoreData(NamedTuple):
    growth: Growth
    advice: str
    forecast: tuple[float, float, float]  # the score with twice as many examples, and the ends of its range
    chart: str


def growth_section(seed: BestSeed) -> MoreData | None:
    manifest = seed.predictor.manifest
    if not (growth := manifest.growth):
        return None
    metric, gains = manifest.measure, (growth.gain, growth.low, growth.high)
    likely, *ends = (growth.scores[-1] + metric.direction * gain for gain in gains)
    forecast = likely, min(ends), max(ends)
    return MoreData(growth, advice(metric, growth), forecast, growth_chart(growth, forecast, metric.percent))


def advice(metric: Metric, growth: Growth) -> str:
    def shown(gain: float) -> str:
        return f"{100 * gain:.1f}" if metric.percent else significant(gain, 2)

    error, points = abs(metric.best - growth.scores[-1]), " points" * metric.percent
    change = f"twice as many examples would probably {'raise' if metric.direction > 0 else 'lower'} its {metric.title}"
    negligible = min(NEGLIGIBLE * (error if metric.relative else 1), NEGLIGIBLE_SHARE * error)  # as in a verdict
    if growth.high <= negligible:
        return f"More data would hardly help this model: {change} by {shown(growth.high)}{points} at most."
    if growth.low < negligible / 10:
        return f"More data may or may not help this model: {change} by 0 to {shown(growth.high)}{points}."
    size = f"about {shown(growth.gain)}{points} ({shown(growth.low)} to {shown(growth.high)})"
    return f"More data should help this model: {change} by {size}."
