"""Turns a file or a row into the array that a network takes, alike in training and afterwards."""
