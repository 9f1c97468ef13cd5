"""Conversations, tokens and the glossary."""
