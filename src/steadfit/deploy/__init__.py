"""Uses a trained model: `predict`, `export` and `serve`."""
