"""Turns a file or folder into examples, for training or for a trained model."""
