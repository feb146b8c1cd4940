"""The kinds of model, behind the one interface in `interface.py`."""
