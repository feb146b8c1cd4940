"""The kinds of input that a model takes: how each is stored, encoded, shown and exported."""
