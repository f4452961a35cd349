# An owner device with one caged session, `main`. docs/deploy.md has the settings, and the files in
# deploy/ that make it an agent machine or a VPS.
#
# Each socket has its own volume, so a container's mounts determine which APIs it can call.
name: rota

x-confined: &confined
  image: ${ROTA_IMAGE:-rota}
  # The image is built locally. A registry image with the same name would be untrusted.
  pull_policy: never
  user: rota
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  tmpfs: ["/tmp:mode=1777"]

x-service: &service
  <<: *confined
  restart: unless-stopped
  logging: { driver: json-file, options: { max-size: 10m, max-file: "3" } }

# These containers may print a token or the recovery phrase, so logging is disabled.
x-tool: &tool
  <<: *confined
  profiles: [tools]
  network_mode: none
  logging: { driver: none }

x-health: &health
  interval: ${ROTA_HEALTH_INTERVAL:-30s}
  timeout: 20s
  start_period: 1m

# This check kills a hung service, so that Docker restarts it. The timeout allows for a busy one.
x-watchdog: &watchdog
  <<: *health
  timeout: 15m

x-settings: &settings
  TZ: ${TZ:-UTC}
  ROTA_COMPOSE: "1"
  ROTA_LOG: ${ROTA_LOG:-info}

x-tracing: &tracing
  OTEL_SDK_DISABLED:
  OTEL_SERVICE_NAME:
  OTEL_RESOURCE_ATTRIBUTES:
  OTEL_TRACES_EXPORTER:
  OTEL_TRACES_SAMPLER:
  OTEL_TRACES_SAMPLER_ARG:
  OTEL_METRICS_EXPORTER:
  OTEL_METRIC_EXPORT_INTERVAL:
  OTEL_BSP_SCHEDULE_DELAY:

x-collector: &collector
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_PROTOCOL:
  OTEL_EXPORTER_OTLP_HEADERS:

x-build: &build
  context: .
  args:
    BASE: ${ROTA_BASE:-python:3.11-slim}
    UID: ${ROTA_UID:-1000}
    PACKAGES: ${ROTA_CAGE_PACKAGES:-}

x-socket: &socket
  driver_opts: { type: tmpfs, device: tmpfs, o: "size=64k,mode=0700,uid=${ROTA_UID:-1000}" }

services:
  # Runs before the others. Fails if the volume `sync` or `runner` was removed after its first use.
  check-volumes:
    <<: *confined
    entrypoint: [python, -m, rota.backup.volumes]
    command: []
    network_mode: none
    volumes:
      - sync:/var/lib/rota/sync
      - runner:/var/lib/rota/runner
      - console:/var/lib/rota/console:ro
      - bridge:/var/lib/rota/bridge:ro

  sync:
    <<: *service
    build: { <<: *build, target: rota }
    command: [python, -m, rota_sync]
    environment:
      <<: [*settings, *tracing, *collector]
      ROTA_MACHINE: ${ROTA_MACHINE:-home}
      # A container's internal addresses are unreachable from other machines, so none is announced.
      ROTA_MESH_ADDRESS: ${ROTA_MESH_ADDRESS:-}
      ROTA_MESH: ${ROTA_MESH_ADDRESS:+:7392}
    ports: ["${ROTA_MESH_PUBLISH:-7392}:7392"]
    volumes:
      - sync:/var/lib/rota/sync
      - socket-sync-owner:/var/lib/rota/run/sync-owner
      - socket-sync-runner:/var/lib/rota/run/sync-runner
      - socket-sync-toolgate:/var/lib/rota/run/sync-toolgate
      - socket-sync-bridge:/var/lib/rota/run/sync-bridge
    depends_on:
      check-volumes: { condition: service_completed_successfully }
    healthcheck:
      <<: *watchdog
      test: [CMD, python, -m, rota.rpc.watchdog, sync, /var/lib/rota/run/sync-owner/rota.sock]

  toolgate:
    <<: *service
    command: [python, -m, rota_toolgate]
    # On SIGTERM it waits until no cage is running a command, for at most this period.
    stop_grace_period: 15m
    network_mode: none
    environment:
      <<: [*settings, *tracing]
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:+unix:/run/rota/otlp/rota.sock}
      OTEL_EXPORTER_OTLP_INSECURE: "true"
    tmpfs:
      - /tmp:mode=1777
      - /var/lib/rota/toolgate:mode=0700,uid=${ROTA_UID:-1000}
      - /var/lib/rota/run/sessions:mode=0700,uid=${ROTA_UID:-1000}
    volumes:
      - socket-sync-toolgate:/var/lib/rota/run/sync-toolgate:ro
      - socket-toolgate:/var/lib/rota/run/toolgate
      - socket-otlp:/run/rota/otlp:ro
      - session-main:/var/lib/rota/run/sessions/main
    depends_on: [sync]
    healthcheck:
      <<: *watchdog
      test: [CMD, python, -m, rota.rpc.watchdog, toolgate, /var/lib/rota/run/toolgate/rota.sock]

  runner:
    <<: *service
    command: [python, -m, rota_runner]
    environment:
      <<: [*settings, *tracing, *collector]
      ROTA_CONSOLE_URL:
    volumes:
      - runner:/var/lib/rota/runner
      - socket-runner:/var/lib/rota/run/runner
      - socket-sync-runner:/var/lib/rota/run/sync-runner:ro
      - socket-toolgate:/var/lib/rota/run/toolgate:ro
    depends_on: [sync, toolgate]
    healthcheck:
      <<: *watchdog
      test: [CMD, python, -m, rota.rpc.watchdog, runner, /var/lib/rota/run/runner/rota.sock]

  console:
    <<: *service
    command: [python, -m, rota_console]
    environment:
      <<: [*settings, *tracing, *collector]
      ROTA_CONSOLE: 0.0.0.0:7393
      ROTA_CONSOLE_URL: ${ROTA_CONSOLE_URL:-http://127.0.0.1:${ROTA_CONSOLE_PORT:-7393}}
    ports: ["127.0.0.1:${ROTA_CONSOLE_PORT:-7393}:7393"]
    volumes:
      - console:/var/lib/rota/console
      - socket-console:/var/lib/rota/run/console
      - socket-sync-owner:/var/lib/rota/run/sync-owner:ro
    depends_on: [sync]
    healthcheck:
      <<: *watchdog
      test: [CMD, python, -m, rota.rpc.watchdog, console, /var/lib/rota/run/console/rota.sock]

  bridge:
    <<: *service
    profiles: [bridge]
    command: [python, -m, rota_bridge]
    environment:
      <<: [*settings, *tracing, *collector]
    ports: ["${ROTA_FEED_PUBLISH:-127.0.0.1:7394}:7394"]
    volumes:
      - bridge:/var/lib/rota/bridge
      - socket-bridge:/var/lib/rota/run/bridge
      - socket-sync-bridge:/var/lib/rota/run/sync-bridge:ro
    depends_on: [sync]
    healthcheck:
      <<: *watchdog
      test: [CMD, python, -m, rota.rpc.watchdog, bridge, /var/lib/rota/run/bridge/rota.sock]

  # Relays the toolgate's telemetry to the collector.
  otlp:
    <<: *service
    # Expands to 0, or to 01 if a collector endpoint is set.
    scale: 0${OTEL_EXPORTER_OTLP_ENDPOINT:+1}
    command: [python, -m, rota.rpc.otlp_relay, /run/rota/otlp]
    environment: *collector
    volumes: ["socket-otlp:/run/rota/otlp"]
    healthcheck:
      <<: *health
      test: [CMD, python, -m, rota.rpc.health, /run/rota/otlp/rota.sock]

  # The cage of the session `main`, which `add-main` creates. deploy/add-session adds others.
  cage-main:
    <<: *service
    image: ${ROTA_CAGE_IMAGE:-rota-cage}
    build: { <<: *build, target: cage }
    command: [rota, cage]
    working_dir: /work
    environment:
      TZ: ${TZ:-UTC}
    # `exec` is needed because builds and installers execute files in /tmp.
    tmpfs: ["/tmp:mode=1777,exec"]
    pids_limit: 2048
    networks: [cage-main]
    volumes:
      - session-main:/run/rota/socket:ro
      - home-main:/home/rota
      - ${ROTA_WORK:-work-main}:/work
    depends_on:
      add-main: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: [CMD, python, -m, rota.rpc.health, /run/rota/socket/rota.sock]

  add-main:
    <<: *confined
    command: [rota, session, add, main, --cage, worker, --dir, /work, --if-absent]
    network_mode: none
    environment: *settings
    volumes:
      - socket-sync-owner:/var/lib/rota/run/sync-owner:ro
      - socket-runner:/var/lib/rota/run/runner:ro
    depends_on: [sync, runner]

  # The owner's `rota`, which deploy/rota runs.
  cli:
    <<: *tool
    environment: *settings
    volumes:
      - socket-sync-owner:/var/lib/rota/run/sync-owner:ro
      - socket-runner:/var/lib/rota/run/runner:ro
      - socket-console:/var/lib/rota/run/console:ro
      - socket-bridge:/var/lib/rota/run/bridge:ro

  # For the commands that read the state files directly: `rota backup` and `rota recovery`.
  store:
    <<: *tool
    environment:
      <<: *settings
      ROTA_MACHINE: ${ROTA_MACHINE:-home}
    volumes:
      - sync:/var/lib/rota/sync
      - runner:/var/lib/rota/runner
      - console:/var/lib/rota/console
      - bridge:/var/lib/rota/bridge
      - home-main:/var/lib/rota/homes/main

networks:
  cage-main:

volumes:
  sync:
  runner:
  console:
  bridge:
  home-main:
  work-main:
  session-main: *socket
  socket-sync-owner: *socket
  socket-sync-runner: *socket
  socket-sync-toolgate: *socket
  socket-sync-bridge: *socket
  socket-runner: *socket
  socket-toolgate: *socket
  socket-console: *socket
  socket-bridge: *socket
  socket-otlp: *socket
