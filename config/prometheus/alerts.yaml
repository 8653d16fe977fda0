groups:
  - name: turnstop
    rules:
      - alert: TurnstopStopSurge
        # Some stops are the proxy doing its job, so compare with the usual pace: the six hours before hold 24
        # quarter hours. `unless` lets the alert fire where there is no such history yet.
        expr: |
          sum by (job) (increase(turnstop_stops_total{mode="enforce", reason!="operator"}[15m])) >= 5
          unless
          sum by (job) (increase(turnstop_stops_total{mode="enforce", reason!="operator"}[15m]))
            <= 3 * sum by (job) (increase(turnstop_stops_total{mode="enforce", reason!="operator"}[6h] offset 15m)) / 24
        labels:
          severity: warning
        annotations:
          summary: 'Limits stopped about {{ $value | printf "%.0f" }} runs of {{ $labels.job }} in 15 minutes'
          description: >-
            See which setting it was under "Stopped, by setting", and list the runs with `turnstop runs`. If a prompt,
            tool or model has just changed, roll it back. If the work was sound, raise that limit and
            `turnstop resume ID`.

      - alert: TurnstopWindowNearlySpent
        # Replicas that share a store all report the same share.
        expr: max by (job, limit) (turnstop_window_budget_used_ratio) >= 0.8
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has used {{ $value | humanizePercentage }} of {{ $labels.limit }}"
          description: >-
            At 100% every turn is refused until the next window. Find the big spenders with `turnstop runs` and end
            them with `turnstop stop ID`, or raise the setting and run `turnstop reload`.

      - alert: TurnstopTeamBudgetNearlySpent
        expr: max by (job, team, limit) (turnstop_team_budget_used_ratio) >= 0.8
        labels:
          severity: warning
        annotations:
          summary: "The team {{ $labels.team }} has used {{ $value | humanizePercentage }} of {{ $labels.limit }}"
          description: >-
            At 100% the team's turns are refused until its next window. `turnstop report --by team,model` shows where
            it went, and `turnstop resume --team` with an amount tops up this window.

      - alert: TurnstopRunsPaused
        # Someone who watches the page or the webhook answers sooner.
        expr: sum by (job) (turnstop_paused_runs) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Runs of {{ $labels.job }} wait for a grant: {{ $value }}"
          description: >-
            They are refused when pause_for is up. Open `turnstop ui`, or see why with `turnstop runs ID`, and then
            grant more with `turnstop resume ID --turns N` or end the run with `turnstop stop ID`.

      - alert: TurnstopUnlinkedTurns
        # A few are usual, such as a chat that is taken up after its run was forgotten. The proxy's own `unlinked`
        # event has the same threshold.
        expr: sum by (job) (increase(turnstop_unlinked_turns_total[10m])) >= 10
        labels:
          severity: warning
        annotations:
          summary: 'About {{ $value | printf "%.0f" }} turns of {{ $labels.job }} each got a fresh budget in 10 minutes'
          description: >-
            Their histories continue no known run, so run limits do not hold for that agent. The `unlinked` line in
            the log names its program. Give it a run: add /r/NAME to its base URL, or send x-turnstop-run.

      - alert: TurnstopProviderErrors
        # http_4xx is left out: it is the client's own bad key or request. Each try counts, so one call can give two
        # errors, and the summary gives their number instead of a share.
        expr: |
          (sum by (job, provider) (increase(turnstop_upstream_errors_total{kind!="http_4xx"}[5m])) >= 5)
            > on (job) group_left 0.1 * sum by (job) (increase(turnstop_turns_total[5m]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} met about {{ $value | printf "%.0f" }} errors at {{ $labels.provider }} in 5 minutes'
          description: >-
            Read the kind under "Provider errors per minute". For http_429, run fewer agents or ask for a higher rate
            limit. For connect, check the provider's URL, DNS and egress rules. For the rest, see the provider's
            status page.

      - alert: TurnstopStoreErrors
        expr: increase(turnstop_store_errors_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} could not use its store"
          description: >-
            While this lasts, new turns get 503, or in observe mode pass uncounted. The store_error lines in the log
            give the cause. Check that the volume has room, or that Valkey is up and takes the password. The proxy
            needs no restart.

      - alert: TurnstopStoreNearlyFull
        # Replicas that share a store all report the same share.
        expr: max by (job) (turnstop_store_memory_used_ratio) >= 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The store of {{ $labels.job }} has used {{ $value | humanizePercentage }} of its memory"
          description: >-
            At 100% new turns get 503. Raise the server's maxmemory, and its container's limit with it. A shorter
            retention helps only later, since stored records keep their expiry.

      - alert: TurnstopReloadFailed
        expr: turnstop_config_reload_success == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} refused its new settings"
          description: >-
            The old settings are still in force, and a restart would fail. `turnstop reload` names the cause. Mend the
            file and reload again.

      - alert: TurnstopWebhookFailures
        # An event that no try delivers fails 7 times in its first 7 minutes. A retry that succeeds is no fault.
        expr: sum by (job) (increase(turnstop_webhook_failures_total[15m])) >= 6
        labels:
          severity: warning
        annotations:
          summary: "The webhooks of {{ $labels.job }} keep failing"
          description: >-
            People may not hear of pauses and stops. The proxy's standard error gives the status or the error. Check
            webhook_url, the receiver and the egress rules.

      - alert: TurnstopManyEstimatedTurns
        expr: |
          sum by (job, api) (increase(turnstop_turns_total{outcome=~"estimated|cut|disconnected|incomplete"}[30m]))
            / sum by (job, api) (increase(turnstop_turns_total{outcome!~"provider_error|unreachable"}[30m])) > 0.2
          and
          sum by (job, api) (increase(turnstop_turns_total{outcome=~"estimated|cut|disconnected|incomplete"}[30m])) >= 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Usage is a guess for {{ $value | humanizePercentage }} of {{ $labels.api }} turns of {{ $labels.job }}"
          description: >-
            Token and dollar limits are inexact for these turns. Read the outcome under "Calls per minute, by outcome".
            For estimated, the host reports no usage, so rely on max_turns. For disconnected, raise the client's
            timeout. For cut, raise max_duration. For incomplete, look for a gateway that ends long streams.
