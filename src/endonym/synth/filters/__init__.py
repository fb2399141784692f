"""Checks that every generated row must pass."""
