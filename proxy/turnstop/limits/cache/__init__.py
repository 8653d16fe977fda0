"""What a conversation loses to the prompt cache, and why."""
