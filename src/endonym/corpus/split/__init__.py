"""The `split` step, which divides a corpus into a training set and held-out splits."""
