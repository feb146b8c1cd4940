"""`steadfit score`: a trained model on new labelled data, alone or against another."""
