"""Muon, AdamW, the learning-rate schedule, weight averaging and master weights."""
