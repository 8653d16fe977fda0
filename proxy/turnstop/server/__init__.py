"""The listeners. Start at handler.py, then turn/pipeline.py."""
