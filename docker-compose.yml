# Postgres, Redis, the migration, the API and two workers. docs/operating/deploying.md says how to fill in .env.
name: perdure

x-perdure: &perdure
  build: {context: ., dockerfile: deploy/Dockerfile}
  env_file: .env  # also your models' keys
  environment: &environment
    PERDURE_DATABASE_URL: postgresql://perdure:${POSTGRES_PASSWORD:?set it in .env}@postgres/perdure
    PERDURE_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis
    PERDURE_API_KEY: ${PERDURE_API_KEY:?set it in .env}
    PERDURE_SECRET_KEY: ${PERDURE_SECRET_KEY:?set it in .env}
  volumes:
    - ${CONFIG_DIR:-./examples/support}:/etc/perdure:ro
    - home:/var/lib/perdure
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *perdure
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  restart: unless-stopped
  stop_grace_period: 20s  # PERDURE_DRAIN_SECONDS, and 3 to hand over
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/readyz')"]
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  postgres:
    image: pgvector/pgvector:pg18
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: perdure
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256m
    restart: unless-stopped
    healthcheck:
      # Over TCP, which the image's first, temporary server does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, perdure]
      interval: 2s
      retries: 30

  redis:
    image: redis:8
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 30

  migrate:
    <<: *perdure
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *server
    command: [serve, --host, 0.0.0.0, --workers, "0"]
    ports: ["127.0.0.1:8420:8420"]

  worker:
    <<: *server
    command: [worker]
    environment:
      <<: *environment
      PERDURE_METRICS_HOST: 0.0.0.0
      PERDURE_METRICS_PORT: "8420"  # with the probes
    deploy: {replicas: 2}

volumes:
  home:
  postgres:
