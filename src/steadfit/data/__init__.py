"""From a source to a stored dataset: guess, read, check, split and store."""
