"""The two tests that can fail a check: a sequential e-value test, and a stratified permutation test."""
