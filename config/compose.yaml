# The proxy, Prometheus and Grafana. From the top of a clone, with scripted traffic and no key:
#
#   docker compose -f config/compose.yaml --profile demo up --build
#
# Then open http://localhost:3000. Leave out `--profile demo` to watch only your own agents.
name: turnstop

x-turnstop: &turnstop
  build: ..
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  # The proxy takes up to 25 seconds to let turns in flight finish.
  stop_grace_period: 30s
  restart: unless-stopped

x-demo: &demo
  <<: *turnstop
  profiles: [demo]
  networks: [demo]

x-demo-proxy: &demo-proxy
  <<: *demo
  volumes:
    - ../proxy/turnstop/demo/settings.yaml:/etc/turnstop/demo.yaml:ro

x-demo-settings: &demo-settings
  TURNSTOP_CONFIG: /etc/turnstop/demo.yaml
  TURNSTOP_LISTEN: 0.0.0.0:8787
  TURNSTOP_UPSTREAM: http://demo-agents:8080
  TURNSTOP_ADMIN_TOKEN: demo

services:
  # For your own agents. Their keys pass through to the real providers.
  turnstop:
    <<: *turnstop
    environment:
      TURNSTOP_LISTEN: 0.0.0.0:8787
      # Any other setting goes here, such as TURNSTOP_MAX_COST_USD: 5
    ports:
      - 127.0.0.1:8787:8787
      - 127.0.0.1:9787:9787
    volumes:
      - store:/var/lib/turnstop

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    restart: unless-stopped
    networks: [default, demo]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.2.0
    restart: unless-stopped
    depends_on: [prometheus]
    environment:
      # No login: whoever reaches the port can look, and change nothing.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/turnstop-agents.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro

  # The demo has proxies of its own, so it spends none of your budgets and leaves nothing in your store.
  demo-enforce:
    <<: *demo-proxy
    environment: *demo-settings

  demo-observe:
    <<: *demo-proxy
    environment:
      <<: *demo-settings
      TURNSTOP_MODE: observe

  # The scripted agents, and the scripted provider that answers them.
  demo-agents:
    <<: *demo
    entrypoint: [python, -m, turnstop.demo.live]
    command:
      - --listen=0.0.0.0:8080
      - --admin-token=demo
      - --proxy
      - http://demo-enforce:8787
      - http://demo-enforce:9787
      - --proxy
      - http://demo-observe:8787
      - http://demo-observe:9787
    healthcheck:
      disable: true
    depends_on:
      demo-enforce: {condition: service_healthy}
      demo-observe: {condition: service_healthy}

networks:
  # No route out, so demo traffic cannot reach a real provider.
  demo:
    internal: true

volumes:
  store:
  prometheus:
