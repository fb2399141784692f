"""Write model cards and data set cards, and upload to the Hugging Face Hub."""
