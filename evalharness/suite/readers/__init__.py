"""One reader per file format. Parsed values keep their line numbers."""
