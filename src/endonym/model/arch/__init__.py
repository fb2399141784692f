"""Code that is particular to one model architecture."""
