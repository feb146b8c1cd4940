"""Reads the column to predict, in each of the three forms that targets can have."""
