"""The kinds of model: how each is set, fitted, loaded and exported. `registry.py` lists them."""
