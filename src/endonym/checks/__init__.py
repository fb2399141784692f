"""Pure verdicts on text."""
