"""The isolated copy of a variant: its files, dependencies and environment."""
