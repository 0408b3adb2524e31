"""Renderers of a `RunResult`. This package assigns no status and makes no model call."""
