# turnstop serve --config config/turnstop.yaml
#
# Every line below is commented out, and shows a default or an example. Each key is also a flag (--max-turns 20) and a
# variable (TURNSTOP_MAX_TURNS=20). `off` lifts a limit. `turnstop config` checks the file and prints what is in force,
# and `turnstop reload` makes a running proxy read it again.

# For coding agents: 200 turns, 10M tokens and 1h per run, with the stale rule on and polling allowed.
# preset: coding
# observe refuses nothing, and reports what it would have stopped.
# mode: enforce

## A run: one prompt's work, with its sub-agents
# max_turns: 50
# max_total_tokens: 1M
# max_duration: 10m
# max_cost_usd: off
# cut_in_flight: true
# hard_limits: false
# auto_cache: false
# pause_for: 20m

## Loops
# max_consecutive_identical_tool_calls: 3
# max_stale_turns: off
# max_reply_repetition: off
# allow_polling: false
# ignore_tools: ["wait_*"]
# ignore_arguments: [description]

## What the model is told
# notes: true
# warn_at: 80%
# final_answer: false

## A session: runs that share one clock and one budget
# session_deadline: 2h
# session_max_turns: 2000
# session_max_total_tokens: 50M
# session_max_cost_usd: 25

## A window: everything that passes through the store
# window: 24h
# timezone: UTC
# budgets:
#   daily: {per: user, period: day, cost_usd: 20, for: {ci-bot: {cost_usd: 100}}}
#   burst: {per: user, period: 1m, turns: 60}
# window_max_tokens: 500M
# window_max_cost_usd: 200

## Teams, each with its own limits and window
# teams:
#   search: {token_env: SEARCH_TOKEN, max_turns: 200, window: month, window_max_cost_usd: 500}
#   search.nightly: {max_turns: 1000}
#   others: {window: week, window_max_cost_usd: 20}
# team: others

## Which run a request belongs to
# force_session: nightly
# force_run: job-1
# prompt_gap: 1m

## Providers. openai, anthropic, gemini, bedrock and ollama are known; agents reach any other at /p/NAME.
# upstream: http://127.0.0.1:8000/v1
# providers:
#   anthropic:
#     api_key_env: ANTHROPIC_API_KEY
#   openrouter:
#     url: https://openrouter.ai/api/v1
# model: gpt-4o
# models: [gpt-4o*, claude-sonnet-*]
# prices:
#   my-model: {input: 0.5, cache_read: 0.05, cache_write: 0.5, output: 2}
# prices_url: off
# upstream_retries: 1
# unmetered: refuse
# refusal_status: 403
# max_request_bytes: 64MiB

## The proxy itself. Tokens are better given as variables than kept here.
# listen: 127.0.0.1:8787
# admin_listen: 127.0.0.1:9787
# public_url: https://turnstop.example.com
# allow_origins: [https://app.example.com]
# store: ~/.local/state/turnstop/store.db
# retention: 7d
# admin_token: change-me
# webhook_url: https://hooks.example.com/turnstop
# webhook_secret: whsec_Y2hhbmdlLW1lLWNoYW5nZS1tZS1jaGFuZ2UtbWU=
# client_token: change-me-too
