"""Translate datasets with a teacher model."""
