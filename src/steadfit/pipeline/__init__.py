"""What DVC cannot see by itself: inputs that change under a stage, and results that are out of date or left behind."""
