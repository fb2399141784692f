"""What makes training fast and small: LoRA, packed attention, float8, CUDA graphs."""
