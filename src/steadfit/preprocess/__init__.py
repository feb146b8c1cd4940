"""The `preprocess` stage: from a source to a stored dataset."""
