"""Your own networks, losses and optimizers."""
