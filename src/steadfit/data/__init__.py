"""From a source to a stored dataset, and from a new file or row to a model's input."""
