"""Exact and near deduplication, by MinHash."""
