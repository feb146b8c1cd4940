"""One number for each example."""
