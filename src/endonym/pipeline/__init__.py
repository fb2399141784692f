"""Steps, recipes, the runner and manifests."""
