"""Trains a network with Lightning. `loop.py` and what it imports need nothing but torch and Lightning."""
