"""Synthetic data: generated or translated by a teacher model, and checked row by row."""
