"""Paid calls that are no turns, as kinds of request in the pipeline of a turn."""
