"""The trainer, with its setup, hyperparameters, checkpoints and metrics."""
