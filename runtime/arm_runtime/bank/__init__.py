"""Replies that were encoded once, and the search among them."""
