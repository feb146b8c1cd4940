"""A trained model with its input handling and class names: all that training hands on."""
