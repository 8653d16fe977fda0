# What the reference says beyond the source's own descriptions, by table and name. Nothing needs an entry to be listed.
# A text here follows the source's description. A name that the source no longer has fails `make docs`.

settings:
  max_consecutive_identical_tool_calls: Here 0 is off too.
  max_stale_turns: Here 0 is off too.
  max_reply_repetition: It is tested after every 1,000 characters. Here 0 is off too.
  ignore_tools: Your list takes the place of the preset's.
  window: >-
    A length counts from the start of 1970, and a week from Monday. A team inherits it. A window whose length you
    change starts from zero.
  webhook_url: >-
    It is treated as a secret, since for Slack it is one. A kind of job with a URL of its own posts there in place of its
    team's.
  budgets: See [Budgets](#budgets).
  timezone: A name such as Europe/Berlin. It holds for windows, budgets and the report.
  model: Side calls are pinned too.
  models: >-
    The top level, the team and its kind of job must each allow it, also in `observe` mode. It binds turns and paid calls, by
    what they ask for before any pin: the model, an Azure deployment, an advisor and fallbacks. Letter case does not count.
  allow_origins: Each may be a glob. turnstop answers their CORS preflights itself.
  token_env: The variable that holds the team's token.
  token_file: The file that holds it. A relative path is read from the proxy's working folder.
  teams: See [Teams](#teams).
  team: It must be one of `teams`.
  prompt_gap: With 0, every message of a chat is one.
  upstream: A request with `/p/NAME` still goes to that provider.
  providers: >-
    They are merged over [the defaults](#default-providers). Each has a `url`, and optionally `api_key_env` or
    `api_key_file` to [hold its key](security.md#keep-the-key-from-the-agent), or `sign: aws`. `off` removes a default.
  prices: >-
    Each has `input` and `output`, and optionally `cache_read` and `cache_write`, in US dollars per million tokens. A cache
    rate that you leave out is the input rate. `per_request` is a fee in dollars, which may stand alone; a
    [paid call](#paid-calls) pays it for each picture or video.
  store: That file is `store.db`.
  retention: >-
    That holds for sessions and for stopped runs too, but notes stay at least 90 days. A shorter time applies only to
    records that are written from then on.
  upstream_retries: They use no turn.
  max_request_bytes: A larger one gets 413.
  admin_token: It is written there once, as `admin_token` with mode 0600.
  client_token: A team's token or an agent's key may take its place.

commands:
  runs: >-
    The table has the newest 50 runs, and `--json` has them all. Of a run with more than 30 turns, all but the newest 20
    are summed in spans.
  resume: An amount must be above 0 and at most 10^12.
  reload: >-
    It names the changes that need a restart. A key file that cannot be read, or a pipe, counts as a bad file. If the file
    has a new `admin_token`, give the old one as `--admin-token`.
  suggest: It leaves out lone calls, unfinished runs and stopped ones, whose needs are unknown.

flags:
  exec --task-file: It is UTF-8, with or without a byte order mark or CRLF.
  exec --check: It runs in `/bin/sh`, for at most 120 s.
  exec --contract: Its checks run before any `--check`.
  exec --timeout: It is clamped to the deadline, and may pass 1h under `--interactive`.
  exec --fallback: Quotes work as in a shell, but no shell runs.

routes:
  GET /me: >-
    The caller's `role`, `user` and `team`, and what it `may`: `read`, `decide`, `decide_all` and `manage`.
  GET /keys: >-
    The [keys](security.md#keys-and-roles), newest first, each with `id`, `role`, `team`, `user`, `labels`, `created_at`,
    `expires_at` and `expired`. Takes `limit` and `cursor`. An expired key is listed for 30 days.
  POST /keys: >-
    Issues a key. The body may have `team`, `user`, `labels`, `role` and `expires`. The answer alone has the `key`.
  DELETE /keys/{id}: Revokes a key, and takes it off the list.
  GET /budgets: >-
    [Each allowance](#a-budget), fullest first. Takes `name`, `for`, `team`, `limit` and `cursor`.
  POST /budgets/{id}/resume: >-
    Grants more of a budget for its running period. The body has an amount, and may have `for` and `version`.
  GET /healthz: 200 while the process lives.
  GET /readyz: 503 while it shuts down, or while the store is out of reach under `enforce`.
  GET /metrics: "[Prometheus metrics](#metrics)."
  GET /overview: >-
    What the page shows: paused, live, lately stopped and new `runs`, the `state` and `mode` of the whole, the top-level
    `window` and the `teams`, and the whole's `version` and `decided`. `capped` lists `paused` past 200 such runs, and `live`
    past 100.
    `today` is the date in `timezone`.
  GET /status: >-
    What `turnstop status` shows: `version`, `mode`, `listen`, `today`, the subscription `plans` in use and what is
    `waiting`. With an agent's session header, also its prompt's `run`, and what has `held` it.
  POST /reload: 'Reads the settings again. It gives `{"needs_restart": […]}`, or 400 with the cause.'
  GET /runs: '`{"runs": […], "next": CURSOR or null}`, newest first. It takes [a search and filters](#finding-runs).'
  GET /decisions: >-
    `{"decisions": […], "next": CURSOR or null}`, newest first. It takes `actor`, `action`, `scope`, `id`, `team`, `limit`
    and `cursor`. See [A decision](#a-decision).
  GET /runs/{id}: "[One run](#a-run)."
  PUT /runs/{id}: >-
    Gives a run [settings of its own](#settings-of-a-run), before or during its life. Keys left out keep their values.
  GET /runs/{id}/turns: '`{"turns": […], "next": CURSOR or null}`, oldest first. It takes `limit` and `cursor`.'
  GET /sessions/{id}: One session.
  GET /teams: '`{"teams": […]}`.'
  GET /teams/{id}: One team's current window.
  GET /report: "[The spending report](#the-spending-report). It takes `by`, `since`, `until` and `team`."
  POST /runs/{id}/stop: Stops a run.
  POST /sessions/{id}/stop: Stops a session, with all its runs.
  POST /teams/{id}/stop: Stops a team, with its kinds of job.
  POST /stop: Stops everything in the store.
  POST /runs/{id}/resume: >-
    Resumes a run. A JSON body may grant any of `turns`, `tokens`, `cost_usd` and `duration`, as numbers or as they are
    typed in flags.
  POST /sessions/{id}/resume: The same for a session.
  POST /teams/{id}/resume: The same for a team.
  POST /resume: The same for everything in the store.

headers:
  x-turnstop-key: On a request, it carries a key or a token of turnstop's beside a login of one's own.
  x-turnstop-run: On a request, it names the run. On a turn's reply or a refusal, it gives the run's id.
  x-turnstop-user: On a request, it names [the user](#users-and-labels).
  x-turnstop-labels: On a request, it gives [labels](#users-and-labels).
  x-turnstop-budget: On a refusal with the reason `budget`, it names the budget.
  x-turnstop-session: The same for the session.
  x-turnstop-team: On a request, it names the team.
  x-turnstop-turns-left: On a turn's reply, the turns that are left after this one.
  x-turnstop-cost-usd-left: On a turn's reply, the dollars that were left as it was admitted.
  x-turnstop-tokens-left: On a turn's reply, the tokens that were left as it was admitted.
  x-turnstop-seconds-left: On a turn's reply, the time that was left as it was admitted.
  x-turnstop-reason: >-
    On a refusal, the setting that was reached, or `operator`, `unpriced` or `unmetered`. The last two refuse that request
    only.

metrics:
  turnstop_turns_total: Only admitted calls count. See [Outcomes](#outcomes).
  turnstop_paid_calls_total: Here, and for their dollars in `turnstop_cost_usd_total`, `api` is the [kind of call](#paid-calls).
  turnstop_tokens_total: Estimates are included.
  turnstop_stops_total: >-
    A spent window counts once, however many runs it refuses. In `observe` mode only a run's first counts.
  turnstop_refusals_total: >-
    Retries are included. Under `enforce`, `unpriced`, `unmetered` and `max_request_bytes` stop no run and count only here.
  turnstop_steers_total: They count whether or not notes are on, and so does the first reply of a run that repetition cut.
  turnstop_upstream_errors_total: See [Provider errors](#provider-errors).
  turnstop_store_errors_total: The proxy's own checks and sweeps are included, and so are signs that the store has lost state.
  turnstop_unlinked_turns_total: Each got a fresh budget.
  turnstop_overhead_seconds: >-
    It includes parsing, editing and the store, but neither relaying chunks nor waiting for other turns' reservations.
  turnstop_window_budget_used_ratio: 1 is all. It is absent unless a top-level window limit is set.
  turnstop_run_budget_used_ratio: >-
    It covers the run and session limits of 20 active runs, and leaves out runs that are past their time.
  turnstop_active_runs: It counts up to 5,000.
  turnstop_store_memory_used_ratio: It is 0 if the server has no such limit or forbids `INFO`, and with any other store.
  turnstop_prices_age_seconds: It counts from their release, or from the last good refresh.
  turnstop_build_info: It is always 1.

alerts:
  TurnstopStopSurge: Limits made at least 5 stops in 15 minutes, and that is over 3 times the rate of the 6 hours before.
  TurnstopWindowNearlySpent: A window budget is 80% used.
  TurnstopTeamBudgetNearlySpent: A team's window budget is 80% used.
  TurnstopRunsPaused: For 2 minutes, some run has been waiting for a grant.
  TurnstopUnlinkedTurns: 10 turns in 10 minutes continued nothing known, and so escaped the run limits.
  TurnstopProviderErrors: >-
    One provider's errors stay above 10% of all calls for 5 minutes. There must be at least 5, and no 4xx but 429 counts.
  TurnstopStoreErrors: The store failed in the last 5 minutes.
  TurnstopStoreNearlyFull: Valkey has used 80% of its `maxmemory` for 5 minutes.
  TurnstopReloadFailed: A proxy refused its new settings 2 minutes ago, and has taken none since.
  TurnstopWebhookFailures: 6 tries of webhooks failed in 15 minutes.
  TurnstopManyEstimatedTurns: >-
    Estimated turns stay above 20% of an API's last half hour for 5 minutes. There must be at least 10.

events:
  turn: There is one for each admitted call, as it ends.
  paid_call: There is one for each admitted [paid call](#paid-calls) that is no turn, as it ends.
  steer: A loop rule has asked the model to try something else.
  stop: >-
    A limit, a loop rule or an operator has stopped something, or a shared budget is spent. It is spent once a refusal
    finds under a tenth of it left, so one oversize request gives no such event.
  warn: It is written only where a webhook is set.
  pause: >-
    A budget is spent, and requests wait for a grant. A session or a window has one such event, however many runs wait on it.
  refusal: A request was turned away.
  unlinked: It is written at most once an hour for each caller. `run` is the run that its latest request started.
  run_end: >-
    A run's summary, written when the run closes, is stopped, or has been idle for an hour. As the proxy exits on SIGTERM or
    SIGINT, it also writes one for each of its runs that is still open; SIGKILL leaves no time for that. A named run does not
    close at its final answer, so unless it is stopped, its summary waits for the hour or the exit. A run that goes on after a
    summary gets another, with the totals so far, so take the last line for each run.
  upstream_error: A provider has failed.
  store_error: The store has failed, or has lost state.

# Unlike the others, a text here takes the place of the comment beside the field. `EVENT.FIELD` beats `FIELD`.
fields:
  refused_upstream: The reason, if another turnstop upstream refused the turn. It is `upstream` where that gave none.
  budget: The budget's name, if the reason is `budget`.
  for: Whose allowance of that budget it is.
  api: As the [label](#labels).
  provider: As the [label](#labels).
  reason: As the [label](#labels).
  mode: As the [label](#labels).
  model: The model that served, where the reply names it.
  requested_model: The model that the provider was asked for.
  outcome: "[How it ended](#outcomes)."
  status: The provider's HTTP status, if one came.
  conversation: The id of its chain of turns. Each sub-agent has its own.
  tokens: The tokens that were charged.
  cost_usd: The dollars that were charged, for turns that have a price.
  estimated: Whether the usage is an estimate.
  tool_calls: How many tool calls the model made.
  paid_call.api: Its [kind](#paid-calls).
  paid_call.tokens: The tokens that its reply reported, which count towards no limit.
  paid_call.seconds: From having read the request to the end of the reply.
  turn.seconds: From having read the request to the end of the reply.
  first_byte_seconds: From forwarding to the first byte of a 2xx reply's body.
  overhead_seconds: As `turnstop_overhead_seconds`.
  turn.placed_by: The rule that put the turn in its run.
  turn.unlinked: Whether it counts in `turnstop_unlinked_turns_total`.
  paused_seconds: How long its request waited for a grant.
  note: The kind of note that its request gained.
  traceparent: The client's header of that name.
  tool: The repeated tool's name, or `null` for `max_stale_turns`.
  count: Identical calls, or stale turns, in a row.
  noted: It is `false` with notes off and in `observe` mode, which send the model nothing.
  loop: The [kind of loop](#kinds-of-loop), where a loop rule made the event.
  scope: "`run`, `session`, `team`, `window` or `all`."
  decision.scope: "`run`, `session`, `team`, `budget`, `all` or `key`."
  decision.message: The same for a person.
  stop.scope: "`run`, `session`, `team`, `window` or `all`. In `observe` mode also `request`, for `unmetered`."
  used: "In the limit's own unit: turns, tokens, dollars, seconds or calls."
  allowed: The limit, in the same unit. Both are `null` where no limit is involved.
  message: The same for a person, with the command that grants more.
  pause.seconds: How long the requests wait.
  caller: A digest of its address, key and user agent.
  client: The program's name, where it is known.
  requests: How many such requests it took to raise the event.
  unlinked.message: The line that also goes to standard error, which says how to name runs.
  state: "`closed`, `stopped`, or `open` when the proxy's exit came first."
  stop_reason: The reason that stopped it.
  would_stop: In `observe` mode, the first reason that would have.
  turns: The turns that it used.
  estimated_turns: Those among them whose usage is an estimate.
  steers: How many steers it got.
  run_end.seconds: From the start of its first turn to its last activity.
  models: The first 8 that served it.
  upstream_error.kind: See [Provider errors](#provider-errors).
  store_error.message: The store, without its password, and the cause.
