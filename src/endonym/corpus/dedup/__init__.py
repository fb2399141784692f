"""The `dedup` step: exact and near deduplication of documents, with MinHash LSH."""
