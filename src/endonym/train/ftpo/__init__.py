"""Finds repetition loops, and trains them away with FTPO."""
