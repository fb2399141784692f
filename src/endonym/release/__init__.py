"""What leaves the workshop: the report."""
