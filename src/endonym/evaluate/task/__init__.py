"""Task definitions, their items, and few-shot example selection."""
