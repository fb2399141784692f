"""Builds evaluation tasks from held-out text."""
