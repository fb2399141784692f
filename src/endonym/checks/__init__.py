"""Checks on text that several stages use: language, quality, repetition, answers and overlap."""
