"""Review of generated data by speakers of the language."""
