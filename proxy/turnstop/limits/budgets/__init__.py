"""Limits on turns, tokens, dollars and time."""
