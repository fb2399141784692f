"""Studies: many small runs, and one answer."""
