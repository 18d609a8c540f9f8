# Two gateways as one, with their monitoring. `make .env` draws the secrets; see docs/deploy.md.
name: warmlane

x-gateway: &gateway
  build: .
  command: [serve, --config, /etc/warmlane/warmlane.toml]
  environment:
    WARMLANE_STATE: valkey://:${VALKEY_PASSWORD:?run make .env}@valkey:6379
    WARMLANE_LEDGER: postgresql://warmlane:${POSTGRES_PASSWORD:?run make .env}@postgres:5432/warmlane
    # Each variable that deploy/gateway/warmlane.toml names.
    WARMLANE_ADMIN_KEY: ${WARMLANE_ADMIN_KEY:?run make .env}
    APP_KEY: ${APP_KEY:?run make .env}
    OPENAI_API_KEY: ${OPENAI_API_KEY:?export it or add it to .env}
  depends_on:
    valkey: { condition: service_healthy }
    postgres: { condition: service_healthy }
  stop_grace_period: 30s # longer than server.unready_s and server.drain_s together
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["./deploy/gateway:/etc/warmlane:ro", "gateway-1:/data"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8788:8787"]
    volumes: ["./deploy/gateway:/etc/warmlane:ro", "gateway-2:/data"]

  valkey:
    image: valkey/valkey:9
    # Running gateways put a lost state back. Saving it covers a restart of everything at once.
    command: [valkey-server, --appendonly, "yes", --requirepass, "${VALKEY_PASSWORD:?run make .env}"]
    environment:
      VALKEYCLI_AUTH: ${VALKEY_PASSWORD:?run make .env}
    healthcheck:
      test: [CMD, valkey-cli, -e, -h, 127.0.0.1, -p, "6379", ping]
      interval: 5s
    volumes: ["valkey:/data"]
    restart: unless-stopped

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: warmlane
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    healthcheck:
      # Over TCP: while it sets itself up, the image answers on its Unix socket alone.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, warmlane]
      interval: 5s
      start_period: 60s
    volumes: ["postgres:/var/lib/postgresql"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [admin_key]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make .env}
    volumes:
      - ./deploy/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

secrets:
  admin_key:
    environment: WARMLANE_ADMIN_KEY

volumes:
  gateway-1:
  gateway-2:
  valkey:
  postgres:
  prometheus:
  grafana:
