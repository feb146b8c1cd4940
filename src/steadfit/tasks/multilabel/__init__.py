"""Several labels for each example, or none."""
