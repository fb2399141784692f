"""Find a model's repetition loops and train them away. The loss is in objectives/ftpo.py."""
