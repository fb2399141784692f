"""Writes a recipe for a language and a machine."""
