"""Text as a model's input."""
