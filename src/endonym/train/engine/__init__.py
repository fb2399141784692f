"""The trainer, with its setup, hyperparameters, memory plan, checkpoints and metrics.

`setup.py` builds a `RunSpec`, and every process runs that through `trainer.py`. Nothing here knows
a particular loss: the spec carries an `Objective`.
"""
