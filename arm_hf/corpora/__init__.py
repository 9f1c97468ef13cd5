"""Builds the data of the recipes and benchmarks from public repositories. `scripts/recipes/data.py` runs it."""
