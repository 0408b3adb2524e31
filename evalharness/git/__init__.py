"""Read-only access to the commits and trees of a Git clone."""
