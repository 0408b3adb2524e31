"""Concurrent execution of attempts: calls with retries, then grading."""
