# Two teams with monthly budgets, behind one held key. docs/deploy.md makes the Secrets.
valkeyUrl: redis://:$(VALKEY_PASSWORD)@turnstop-valkey:6379/0

secretEnv:
  VALKEY_PASSWORD: {name: turnstop-valkey, key: password}
  TURNSTOP_ADMIN_TOKEN: {name: turnstop-admin, key: token}
secretFiles: [turnstop-keys]

settings:
  preset: coding
  providers:
    anthropic:
      api_key_file: /etc/turnstop/anthropic-key
  teams:
    search:
      token_file: /etc/turnstop/search-token
      window: month
      window_max_cost_usd: 500
    support:
      token_file: /etc/turnstop/support-token
      window: month
      window_max_cost_usd: 200
