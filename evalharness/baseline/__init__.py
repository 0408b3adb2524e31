"""The baselines with which nightly runs are compared: their state machine, and where they are stored."""
