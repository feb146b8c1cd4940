"""Intervals for scores, and verdicts on their differences. `docs/statistics.md` explains them.

A score is uncertain twice over: other seeds would give other models, and another sample would give other test examples.
The first is measured by the spread of the seeds' scores, and the second by a jackknife, which suits every metric.
"""
