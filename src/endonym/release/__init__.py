"""The last stage: merge a model, export it to GGUF, chat with it, report on it and publish it."""
