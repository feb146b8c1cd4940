"""Splits, audits and stores a dataset's examples."""
