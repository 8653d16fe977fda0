# promtool test rules config/prometheus/alerts.test.yaml
# Each job is one case, named for what happens in it. A case that is not among the expected samples must stay quiet.
rule_files:
  - alerts.yaml

tests:
  - name: a surge of stops
    interval: 5m
    input_series:
      - {series: 'turnstop_stops_total{job="surge", mode="enforce", reason="max_turns"}', values: 0x81 4 8 12}
      - {series: 'turnstop_stops_total{job="just-started", mode="enforce", reason="max_turns"}', values: _x81 0 3 6 9}
      - {series: 'turnstop_stops_total{job="a-few", mode="enforce", reason="max_turns"}', values: 0x81 1 2 3}
      - {series: 'turnstop_stops_total{job="always-many", mode="enforce", reason="max_turns"}', values: 0+4x84}
      - {series: 'turnstop_stops_total{job="observing", mode="observe", reason="max_turns"}', values: 0x81 4 8 12}
      - {series: 'turnstop_stops_total{job="by-hand", mode="enforce", reason="operator"}', values: 0x81 4 8 12}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TurnstopStopSurge", alertstate="firing"})
        eval_time: 7h
        exp_samples:
          - {labels: '{job="surge"}', value: 1}
          - {labels: '{job="just-started"}', value: 1}

  - name: a window nearly spent
    interval: 1m
    input_series:
      - {series: 'turnstop_window_budget_used_ratio{job="full", instance="a", limit="window_max_tokens"}', values: 0.7 0.85 0}
      - {series: 'turnstop_window_budget_used_ratio{job="full", instance="b", limit="window_max_tokens"}', values: 0.7 0.85 0}
      - {series: 'turnstop_window_budget_used_ratio{job="half", instance="a", limit="window_max_tokens"}', values: 0.5x2}
      - {series: 'turnstop_window_budget_used_ratio{job="half", instance="b", limit="window_max_tokens"}', values: 0.5x2}
    alert_rule_test:
      - {alertname: TurnstopWindowNearlySpent, eval_time: 0m, exp_alerts: []}
      - alertname: TurnstopWindowNearlySpent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: full, limit: window_max_tokens, severity: warning}
            exp_annotations:
              summary: full has used 85% of window_max_tokens
              description: >-
                At 100% every turn is refused until the next window. Find the big spenders with `turnstop runs` and
                end them with `turnstop stop ID`, or raise the setting and run `turnstop reload`.
      - {alertname: TurnstopWindowNearlySpent, eval_time: 2m, exp_alerts: []}

  - name: a team's budget nearly spent
    interval: 1m
    input_series:
      - {series: 'turnstop_team_budget_used_ratio{job="shared", instance="a", team="full"}', values: 0.85}
      - {series: 'turnstop_team_budget_used_ratio{job="shared", instance="b", team="full"}', values: 0.85}
      - {series: 'turnstop_team_budget_used_ratio{job="shared", instance="a", team="half"}', values: 0.5}
      - {series: 'turnstop_team_budget_used_ratio{job="shared", instance="b", team="half"}', values: 0.5}
    promql_expr_test:
      - expr: count by (job, team) (ALERTS{alertname="TurnstopTeamBudgetNearlySpent", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - {labels: '{job="shared", team="full"}', value: 1}

  - name: paused runs
    interval: 1m
    input_series:
      - {series: 'turnstop_paused_runs{job="waiting"}', values: 0 0 1 1 1 1}
      - {series: 'turnstop_paused_runs{job="asked-another-replica", instance="a"}', values: 0 0 1 1 0 0}
      - {series: 'turnstop_paused_runs{job="asked-another-replica", instance="b"}', values: 0 0 0 0 1 1}
      - {series: 'turnstop_paused_runs{job="just-paused"}', values: 0 0 0 0 1 1}
      - {series: 'turnstop_paused_runs{job="granted"}', values: 1 1 1 1 1 0}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TurnstopRunsPaused", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{job="waiting"}', value: 1}
          - {labels: '{job="asked-another-replica"}', value: 1}

  - name: a reload that failed
    interval: 1m
    input_series:
      - {series: 'turnstop_config_reload_success{job="bad-file"}', values: 1 1 0 0 0 0}
      - {series: 'turnstop_config_reload_success{job="being-edited"}', values: 1 1 1 1 1 0}
      - {series: 'turnstop_config_reload_success{job="mended"}', values: 0 0 0 0 0 1}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TurnstopReloadFailed", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{job="bad-file"}', value: 1}

  - name: webhook failures
    interval: 1m
    input_series:
      - {series: 'turnstop_webhook_failures_total{job="one-event-to-a-dead-receiver"}', values: 0x12 5 6x4 7 7 7}
      - {series: 'turnstop_webhook_failures_total{job="a-retry-got-through"}', values: 0x12 2x7}
      - {series: 'turnstop_webhook_failures_total{job="mended"}', values: 0 40x19}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TurnstopWebhookFailures", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{job="one-event-to-a-dead-receiver"}', value: 1}

  - name: unlinked turns
    interval: 1m
    input_series:
      - {series: 'turnstop_unlinked_turns_total{job="escaping"}', values: 0+3x20}
      - {series: 'turnstop_unlinked_turns_total{job="spread", instance="a"}', values: 0x16 2 4 6 7}
      - {series: 'turnstop_unlinked_turns_total{job="spread", instance="b"}', values: 0x16 2 4 6 7}
      - {series: 'turnstop_unlinked_turns_total{job="old-chats"}', values: 0x16 1 1 2 3}
      - {series: 'turnstop_unlinked_turns_total{job="since-named"}', values: 0 50x19}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TurnstopUnlinkedTurns", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{job="escaping"}', value: 1}
          - {labels: '{job="spread"}', value: 1}

  - name: provider errors
    interval: 1m
    input_series:
      - {series: 'turnstop_upstream_errors_total{job="failing", provider="openai", kind="http_5xx"}', values: 0+3x20}
      - {series: 'turnstop_upstream_errors_total{job="failing", provider="gemini", kind="http_5xx"}', values: 0x20}
      - {series: 'turnstop_turns_total{job="failing"}', values: 0+10x20}
      - {series: 'turnstop_upstream_errors_total{job="unreachable", provider="openai", kind="connect"}', values: 0+4x20}
      - {series: 'turnstop_turns_total{job="unreachable"}', values: 0+2x20}
      - {series: 'turnstop_upstream_errors_total{job="busy", provider="openai", kind="http_5xx"}', values: 0+3x20}
      - {series: 'turnstop_turns_total{job="busy"}', values: 0+100x20}
      - {series: 'turnstop_upstream_errors_total{job="nearly-idle", provider="openai", kind="connect"}', values: 0+0.5x20}
      - {series: 'turnstop_turns_total{job="nearly-idle"}', values: 0+1x20}
      - {series: 'turnstop_upstream_errors_total{job="bad-key", provider="openai", kind="http_4xx"}', values: 0+10x20}
      - {series: 'turnstop_turns_total{job="bad-key"}', values: 0+10x20}
      - {series: 'turnstop_upstream_errors_total{job="one-burst", provider="openai", kind="http_429"}', values: 0x17 9 9 9}
      - {series: 'turnstop_turns_total{job="one-burst"}', values: 0+10x20}
    promql_expr_test:
      - expr: count by (job, provider) (ALERTS{alertname="TurnstopProviderErrors", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{job="failing", provider="openai"}', value: 1}
          - {labels: '{job="unreachable", provider="openai"}', value: 1}

  - name: store errors
    interval: 1m
    input_series:
      - {series: 'turnstop_store_errors_total{job="first-error"}', values: 0x9 1}
      - {series: 'turnstop_store_errors_total{job="healthy"}', values: 0x10}
      - {series: 'turnstop_store_errors_total{job="recovered"}', values: 0 7x9}
      - {series: 'turnstop_store_errors_total{job="restarted"}', values: 7x8 0 0}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TurnstopStoreErrors", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{job="first-error"}', value: 1}

  - name: store nearly full
    interval: 1m
    input_series:
      - {series: 'turnstop_store_memory_used_ratio{job="filling", instance="a"}', values: 0.8x10}
      - {series: 'turnstop_store_memory_used_ratio{job="roomy", instance="a"}', values: 0.79x10}
      - {series: 'turnstop_store_memory_used_ratio{job="roomy", instance="b"}', values: 0.79x10}
      - {series: 'turnstop_store_memory_used_ratio{job="one-peak"}', values: 0.5x8 0.9 0.9}
      - {series: 'turnstop_store_memory_used_ratio{job="no-limit"}', values: 0x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TurnstopStoreNearlyFull", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{job="filling"}', value: 1}

  - name: many estimated turns
    interval: 1m
    input_series:
      - {series: 'turnstop_turns_total{job="no-usage", api="chat", outcome="estimated"}', values: 0+2x40}
      - {series: 'turnstop_turns_total{job="no-usage", api="messages", outcome="ok"}', values: 0+90x40}
      - {series: 'turnstop_turns_total{job="broken-off", api="chat", outcome="cut"}', values: 0+1x40}
      - {series: 'turnstop_turns_total{job="broken-off", api="chat", outcome="disconnected"}', values: 0+1x40}
      - {series: 'turnstop_turns_total{job="broken-off", api="chat", outcome="incomplete"}', values: 0+1x40}
      - {series: 'turnstop_turns_total{job="broken-off", api="chat", outcome="ok"}', values: 0+9x40}
      - {series: 'turnstop_turns_total{job="broken-off", api="chat", outcome="provider_error"}', values: 0+50x40}
      - {series: 'turnstop_turns_total{job="mostly-exact", api="chat", outcome="estimated"}', values: 0+1x40}
      - {series: 'turnstop_turns_total{job="mostly-exact", api="chat", outcome="ok"}', values: 0+9x40}
      - {series: 'turnstop_turns_total{job="nearly-idle", api="chat", outcome="estimated"}', values: 0+0.2x40}
    promql_expr_test:
      - expr: count by (job, api) (ALERTS{alertname="TurnstopManyEstimatedTurns", alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{job="no-usage", api="chat"}', value: 1}
          - {labels: '{job="broken-off", api="chat"}', value: 1}
