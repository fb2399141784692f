"""Paired comparison of evaluations."""
