"""What a dense network in torch and its mirror in NumPy must agree on. Saved weights depend on it."""

SCALE_RATE = 3  # how many times faster the members' scales learn than the other weights
