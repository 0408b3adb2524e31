"""Loads the cases of a suite, from the working tree or from a commit."""
