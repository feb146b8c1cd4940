"""The `train` stage: fits one model for each seed and fold."""
