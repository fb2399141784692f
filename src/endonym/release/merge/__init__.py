"""Merge adapters and models into one standalone model."""
