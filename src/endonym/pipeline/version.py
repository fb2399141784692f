"""The version of endonym."""

__version__ = "0.1.0"
