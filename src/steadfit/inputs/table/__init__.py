"""The columns of a table as a model's input."""
