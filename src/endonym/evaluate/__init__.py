"""Evaluation: the `eval`, `suite` and `compare` steps."""
