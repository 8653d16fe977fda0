# What the demo's proxies enforce, under `turnstop demo` and in the Compose profile alike.
store: memory
max_turns: 12
max_total_tokens: 300k
max_cost_usd: 1
max_consecutive_identical_tool_calls: 3
max_stale_turns: 3

# Sized so that the Compose traffic fills about half of a window.
window: 10m
window_max_tokens: 40M
window_max_cost_usd: 100

# Made-up models, so that no price list can change the outcome.
prices:
  demo-small: {input: 1, cache_read: 0.1, cache_write: 1.25, output: 5}
  demo-large: {input: 15, cache_read: 1.5, cache_write: 18.75, output: 75}
