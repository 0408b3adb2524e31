"""Secret detection, and redaction of secrets from every output."""
