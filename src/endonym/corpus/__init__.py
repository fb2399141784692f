"""From raw text to a curated corpus."""
