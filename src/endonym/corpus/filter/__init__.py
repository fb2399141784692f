"""Text cleaning, language identification and quality filtering: `clean`, `filter`, `profile`."""
