"""Export a model as quantised GGUF files, for llama.cpp and Ollama."""
