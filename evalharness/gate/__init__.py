"""Sampling and deciding. It has no network, clock or file access, so simulations run the code that decides."""
