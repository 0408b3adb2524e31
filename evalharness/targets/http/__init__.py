"""The HTTP client code that provider and service targets share."""
