"""The fair trial of the paper's model, its two ablations and SMN. `scripts/recipes/trial.py` runs it."""
