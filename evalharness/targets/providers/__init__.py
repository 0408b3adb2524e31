"""Targets that call a model provider directly. The formats that they send are in `evalharness.protocols`."""
