"""Model and data set cards, and uploads to the Hugging Face Hub."""
