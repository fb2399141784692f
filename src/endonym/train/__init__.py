"""Mixing, packing and the training loop."""
