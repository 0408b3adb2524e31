"""Every stored format, spelled out. No stored key or hash depends on a Python name."""
