"""Removes lines that many documents share."""
