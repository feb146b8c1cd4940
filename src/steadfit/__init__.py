"""Train classifiers as a reproducible pipeline, and learn whether a difference is real."""
