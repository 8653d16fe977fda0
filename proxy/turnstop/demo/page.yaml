# What `turnstop demo --ui` enforces. The prices are those of settings.yaml.
store: memory
retention: 31d
pause_for: 30m
max_turns: 40
max_total_tokens: 2M
max_cost_usd: 5
max_duration: 15m
warn_at: 80%
max_consecutive_identical_tool_calls: 3
max_stale_turns: 3

budgets:
  daily: {per: user, period: day, cost_usd: 12}

teams:
  search: {window: month, window_max_cost_usd: 120}
  billing: {window: day, window_max_cost_usd: 15}
  support: {window: day, window_max_cost_usd: 10, window_max_tokens: 20M}
