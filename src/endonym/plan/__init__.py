"""Before a run: a recipe for a language, what it will take, and a trial of it."""
