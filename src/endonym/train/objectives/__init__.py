"""Training objectives. `base.py` defines the interface that the trainer is given."""
