"""Every run and attempt, in SQLite."""
