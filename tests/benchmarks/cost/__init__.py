"""What a proxy costs: turnstop beside a bare relay, nginx and LiteLLM, and how that cost grows."""
