"""One module for each command: load, plan, sample, decide, attribute, persist."""
