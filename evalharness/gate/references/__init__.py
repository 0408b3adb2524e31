"""What head is compared with. Each module's `collect_evidence` returns a RunEvidence, and assigns no status."""
