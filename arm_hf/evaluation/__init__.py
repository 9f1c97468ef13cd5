"""Metrics, significance tests and submissions."""
