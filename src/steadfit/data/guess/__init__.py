"""Guesses what a source's columns hold. A trained model obeys the result, and never comes here."""
