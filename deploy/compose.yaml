# A whole lab on one computer. It needs REDIS_PASSWORD and GRAFANA_PASSWORD, which have no default.
name: labtide

x-labtide: &labtide
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  cap_drop: [ALL]

x-store: &store
  LABTIDE_STORE: redis://:${REDIS_PASSWORD:?put a long random word of letters and digits in .env}@redis:6379/0

services:
  redis:
    image: redis:8.2
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    command:    # the password goes in on standard input, where no list of processes shows it
      - sh
      - -c
      - |
        exec redis-server - <<END
        port 6379
        dir /data
        appendonly yes
        appendfsync always
        maxmemory-policy noeviction
        requirepass $$REDISCLI_AUTH
        END
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep PONG]
      interval: 2s
    volumes: [redis:/data]

  # Makes the credentials of the instrument and of Prometheus, once.
  setup:
    <<: *labtide
    restart: "no"
    environment: *store
    command:
      - sh
      - -ec
      - |
        [ -s /srv/instrument/credentials.json ] ||
          labtide credentials flow-reactor --role instrument --address scheduler:7464 --out /srv/instrument/credentials.json
        [ -s /srv/prometheus/token ] || labtide credentials prometheus --role viewer --bare --out /srv/prometheus/token
        cp /srv/labtide/access/certificate.pem /srv/prometheus/
    volumes: [lab:/srv/labtide, instrument:/srv/instrument, prometheus:/srv/prometheus]
    depends_on:
      redis: {condition: service_healthy}

  scheduler:
    <<: *labtide
    hostname: scheduler
    command: [labtide, serve, --listen, 0.0.0.0, --port, "7464", --http-port, "7465", --log, json]
    environment:
      <<: *store
      LABTIDE_WEBHOOK:
      LABTIDE_LLM_MODEL:
      LABTIDE_LLM_URL:
      LABTIDE_LLM_API_KEY:
    shm_size: 1gb
    ports: ["7464:7464", "7465:7465"]
    volumes: [lab:/srv/labtide]
    depends_on:
      setup: {condition: service_completed_successfully}

  # A simulated flow reactor, for examples/flow_reactor.yaml.
  instrument:
    <<: *labtide
    command: [labtide-instrument, "labtide_instruments.simulators:FlowReactor", --set, duration=2]
    environment:
      LABTIDE_HOME: /srv/instrument
      LABTIDE_CREDENTIALS: /srv/instrument/credentials.json
    volumes: [instrument:/srv/instrument]
    depends_on:
      setup: {condition: service_completed_successfully}

  # It has no password, so it listens only on the loopback that it shares with Grafana.
  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    user: "1000"
    network_mode: service:grafana
    command:
      - --config.file=/etc/labtide/prometheus.yml
      - --storage.tsdb.path=/srv/prometheus/data
      - --web.listen-address=127.0.0.1:9090
    volumes: [./prometheus:/etc/labtide:ro, prometheus:/srv/prometheus]
    depends_on:
      setup: {condition: service_completed_successfully}

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put a password for Grafana's user admin in .env}
      GF_AUTH_ANONYMOUS_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  redis:
  lab:
  instrument:
  prometheus:
  grafana:
