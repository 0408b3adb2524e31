"""Scripts for the user's interpreter. Their names are prefixed so that they shadow none of the user's modules."""
