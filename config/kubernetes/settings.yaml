# The settings of every sidecar in this folder. The key is in a Secret that you make:
#
#   kubectl create secret generic turnstop --from-literal=provider-api-key="$ANTHROPIC_API_KEY"
apiVersion: v1
kind: ConfigMap
metadata:
  name: turnstop
data:
  turnstop.yaml: |
    preset: coding
    max_cost_usd: 10
    window_max_cost_usd: 200
    providers:
      anthropic:
        api_key_env: PROVIDER_API_KEY
