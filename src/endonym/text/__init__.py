"""Language facts, the signature view and n-grams."""
