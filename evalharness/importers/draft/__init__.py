"""Draft a first suite: read examples, select a diverse subset, run it, and expect the values that were stable."""
