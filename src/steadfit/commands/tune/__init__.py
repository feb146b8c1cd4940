"""`steadfit tune`: searches a run's settings with Optuna, on the validation split alone."""
