"""Text cleaning, language filtering and quality filtering."""
