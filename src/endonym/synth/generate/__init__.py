"""Generate conversations from real text."""
