"""Train, extend and compare tokenizers."""
