"""Text processing: language facts, cleaning, normalisation, n-grams, numbers and tokenisation."""
