"""Describes a corpus in a datasheet."""
