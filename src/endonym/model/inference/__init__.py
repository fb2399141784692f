"""The inference engine: KV cache, sampling and log-likelihood scoring."""
