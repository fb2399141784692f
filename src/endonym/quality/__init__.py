"""Quality filtering: distil a teacher's scores into an encoder, and score a corpus with it."""
