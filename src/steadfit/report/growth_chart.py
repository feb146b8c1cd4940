"""The chart of the validation score against the number of training examples."""

from steadfit.report.charts import BLUE, ORANGE, _chart, _logarithmic, _svg
from steadfit.schema.model import Growth


def growth_chart(growth: Growth, forecast: tuple[float, float, float], percent: bool) -> str:
    """Each step to the right doubles the examples. The last is the forecast, with its range."""
    (likely, low, high), now, twice = forecast, growth.examples[-1], 2 * growth.examples[-1]
    with _chart("training examples", percent) as axes:
        axes.fill([now, twice, twice], [growth.scores[-1], low, high], color=ORANGE, alpha=0.2, linewidth=0)
        axes.plot([now, twice], [growth.scores[-1], likely], "--", color=ORANGE, linewidth=1.8)
        axes.plot(growth.examples, growth.scores, "o-", color=BLUE, linewidth=1.8)
        _logarithmic(axes, "{x:,.0f}")
        axes.set_xticks([*growth.examples, twice])
        return _svg(axes)
