"""What makes training fast and small: LoRA, packed attention, float8, compiling, CUDA graphs.

These are fitted to a stock model for training, and leave no trace in the saved model.
"""
