"""Review of generated data by speakers."""
