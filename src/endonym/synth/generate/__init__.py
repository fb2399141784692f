"""Generates conversations from real text."""
