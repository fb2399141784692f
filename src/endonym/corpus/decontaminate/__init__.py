"""Removes benchmark and test text from a corpus."""
