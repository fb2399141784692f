"""Task definitions, their items and few-shot prompts."""
