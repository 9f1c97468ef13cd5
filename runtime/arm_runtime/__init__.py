"""Ranks replies without torch."""
