"""What a user calls. `cli.py` lists the commands, and `notebook/` has `steadfit.fit` and `steadfit.load`."""
