"""Chat templates, prompt rendering and loss masks."""
