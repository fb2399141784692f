"""The `boilerplate` step: line-level and paragraph-level deduplication."""
