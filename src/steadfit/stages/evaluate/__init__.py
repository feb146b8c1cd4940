"""The `evaluate` stage: scores a run's saved models."""
