"""Training objectives: the losses that the trainer can minimise."""
