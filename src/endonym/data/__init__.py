"""Data formats: file readers, corpus shards, rejection logs, conversations and scores."""
