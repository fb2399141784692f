"""Training and comparing tokenizers."""
