"""Merges adapters and models into one model."""
