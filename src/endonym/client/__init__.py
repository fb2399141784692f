"""An OpenAI-compatible server: asking it, remembering its replies, and what they cost."""
