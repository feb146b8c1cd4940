"""New projects, and upgrades of older ones."""
