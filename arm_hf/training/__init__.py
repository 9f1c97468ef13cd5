"""Presets, vocabularies, batches, losses and the `Trainer` run."""
