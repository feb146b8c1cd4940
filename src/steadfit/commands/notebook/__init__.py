"""`steadfit.fit`: from data in Python to a trained model, by way of a project and its pipeline."""
