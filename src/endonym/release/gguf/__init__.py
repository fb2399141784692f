"""Exports a model as quantised GGUF files."""
