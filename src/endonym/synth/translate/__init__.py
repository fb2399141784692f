"""Translates data sets with a teacher model."""
