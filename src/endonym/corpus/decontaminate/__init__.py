"""The `decontaminate` step, which removes benchmark and held-out text by n-gram overlap."""
