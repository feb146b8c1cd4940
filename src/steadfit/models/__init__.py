"""The kinds of model: how each is set, fitted, loaded and exported.

`interface.py` says what a kind must do, and `registry.py` lists them: `network`, `probe`, `logistic`, `forest` and
`boosting`, which `blend` combines. `fit_store.py` keeps finished fits, and `trained/` saves and loads a run's model.
"""
