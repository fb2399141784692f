"""Scores a model on a task's items."""
