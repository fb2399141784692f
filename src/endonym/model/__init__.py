"""Loading a model, tokenising for it and scoring with it."""
