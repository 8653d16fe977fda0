"""The phases of a turn. Start at pipeline.py."""
