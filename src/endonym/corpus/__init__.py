"""The steps that turn raw text into a curated corpus: ingest, filter, deduplicate and split."""
