"""What a model is asked: how its target is read, and what its raw outputs mean."""
