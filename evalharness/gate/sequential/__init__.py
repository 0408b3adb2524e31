"""Must-pass cases against live base: screen, then confirm each suspect on fresh pairs with an e-value."""
