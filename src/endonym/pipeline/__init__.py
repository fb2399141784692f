"""The machinery that every step shares: steps, recipes, the runner, manifests and privacy."""
