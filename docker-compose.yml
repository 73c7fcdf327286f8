# See docs/operations.md for the three secrets that this needs.
name: rowwise

x-environment: &environment
  ROWWISE_DATABASE_URL: postgresql://rowwise@postgres/rowwise
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
  ROWWISE_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis

x-rowwise: &rowwise
  build: .
  init: true
  restart: unless-stopped
  environment: *environment
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: rowwise
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, on which the image's first-run setup does not listen.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, rowwise]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7
    restart: unless-stopped
    # It needs no volume: lost messages are sent again from SQL.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s

  migrate:
    <<: *rowwise
    command: [rowwise, migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *rowwise
    command: [rowwise, serve, --host, 0.0.0.0, --port, "${API_PORT:-8000}", --workers, "0"]
    environment:
      <<: *environment
      ROWWISE_API_TOKEN: ${ROWWISE_API_TOKEN:?set it in .env}
      ROWWISE_WEBHOOK_URLS: ${ROWWISE_WEBHOOK_URLS:-}
      ROWWISE_WEBHOOK_SECRET: ${ROWWISE_WEBHOOK_SECRET:-}
    ports: ["${API_ADDRESS:-127.0.0.1}:${API_PORT:-8000}:${API_PORT:-8000}"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("http://127.0.0.1:${API_PORT:-8000}/healthz", trust_env=False).raise_for_status()
      interval: 10s
      start_period: 30s

  worker: &worker
    <<: *rowwise
    command: [rowwise, worker, --accelerator, cpu]
    volumes: [cache:/var/lib/rowwise]
    stop_grace_period: 5m # To save its job.
    healthcheck:
      test: [CMD, python, -m, rowwise_tasks.worker.heartbeat]
      interval: 30s
      start_period: 30s

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: { context: ., args: { EXTRA: gpu-jax } }
    command: [rowwise, worker, --accelerator, gpu]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

volumes:
  database:
  cache:
