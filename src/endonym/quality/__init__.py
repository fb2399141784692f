"""A teacher's scores of a sample, learned by an encoder and given to a whole corpus."""
