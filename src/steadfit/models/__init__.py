"""The networks and losses. Hydra builds them from `conf/`."""
