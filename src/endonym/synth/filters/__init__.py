"""Filters that every generated row must pass."""
