"""State that this process keeps across requests."""
