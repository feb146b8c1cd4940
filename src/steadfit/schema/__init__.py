"""The shape of every setting and stored description: frozen models that refuse unknown keys."""
