"""The `train` stage: fits one model for each seed."""
