"""Whether a comparison rules out a loss above the margin, and what would settle it if not."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

from steadfit.errors import UserError
from steadfit.metrics import Metric
from steadfit.report.against import Against
from steadfit.report.wording import gap_unit

DEFAULT = 0.02  # in the metric's units if it is a share, and else of the champion's score


def check_margin(margin: float | None, metric: Metric) -> None:
    if margin is None:
        return
    if not 0 <= margin < math.inf:
        raise UserError(f"--margin is the largest loss to accept, in units of {metric.title}. Give 0 or more.")
    if metric.is_share and margin >= 1:
        raise UserError(f"--margin {margin:g} would accept any loss in {metric.title}. For 2 points, write 0.02.")


@dataclass(frozen=True)
class Margin:
    result: Against  # of a run against the champion
    given: float | None  # by the user

    @property
    def size(self) -> float:
        default = DEFAULT if self.result.metric.is_share else DEFAULT * abs(self.result.scores[1])
        return default if self.given is None else self.given

    @property
    def worst_loss(self) -> float:
        """Within the interval."""
        difference = self.result.difference
        return -difference.low if self.result.metric.direction > 0 else difference.high

    def acceptance(self) -> str:
        return f"That rules out a loss above the margin of {self._shown(self.size)}."

    def refusal(self) -> str | None:
        """The cause and the way out, unless the run may be promoted."""
        result, accept = self.result, f"To accept that loss, add: --margin {_rounded_up(self.worst_loss)}"
        if self.worst_loss <= self.size:
            if result.difference.verdict == "worse" and self.given is None:
                return f"It is clearly worse, though by at most {self._shown(self.worst_loss)}. {accept}"
            return None
        cause = f"It may be worse by {self._shown(self.worst_loss)}, and the margin is {self._shown(self.size)}."
        if result.metric.is_share and float(_rounded_up(self.worst_loss)) >= 1:
            accept = "No margin would help."
        if result.difference.verdict == "worse":
            return f"{cause} {accept}"
        if not (needed := result.examples_to_rule_out(self.size)):
            return f"{cause} The gap that was seen leaves no room, so more examples are unlikely to help. {accept}"
        more = float(_rounded_up(max(1, needed - result.examples)))
        return f"{cause} If the gap stays as it was seen, about {more:,.0f} more examples would settle it. {accept}"

    def _shown(self, loss: float) -> str:
        return self.result.metric.gap(loss) + gap_unit(self.result.metric, self.result.manifest)


def _rounded_up(value: float) -> str:
    """To two digits, as it would be typed."""
    return f"{Context(prec=2, rounding=ROUND_CEILING).create_decimal(value):f}"
