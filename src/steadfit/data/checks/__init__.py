"""Measures what the split must keep together, and what gives the target away. No check goes by a name."""
