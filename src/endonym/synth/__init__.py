"""Data that a teacher makes and that is checked row by row."""
