"""Paid calls that are no turns: which routes they are, what a request will use, and what its reply says it used."""
