# A lab on one machine. docs/lab.md says how to start it and how to reach it.
name: tracker

x-tracker: &tracker
  build: .
  init: true
  restart: unless-stopped

x-postgres-password: &postgres-password ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}

x-worker: &worker
  <<: *tracker
  environment:
    TRACKER_DATABASE_URL: postgresql://tracker@postgres:5432/tracker
    TRACKER_BROKER_URL: redis://:${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}@redis:6379/0
    MLFLOW_TRACKING_URI: http://mlflow:5000
    PGPASSWORD: *postgres-password
    HF_TOKEN: ${HF_TOKEN:-}
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
    mlflow: { condition: service_healthy }
  stop_grace_period: 30s
  healthcheck:
    test: ["CMD-SHELL", "tracker status --format csv | grep -qF \"worker,$$(uname -n):\""]
    interval: 60s
    timeout: 30s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    user: postgres
    # Docker's 64 MB is too little for parallel queries and for VACUUM.
    shm_size: 1gb
    command: ["postgres", "-c", "port=5432", "-c", "max_connections=300"]
    restart: unless-stopped
    environment:
      POSTGRES_USER: tracker
      POSTGRES_DB: tracker
      POSTGRES_PASSWORD: *postgres-password
    ports: ["127.0.0.1:5432:5432"]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./docker/mlflow-database.sql:/docker-entrypoint-initdb.d/mlflow-database.sql:ro
    healthcheck:
      # Over TCP, since the server that runs the first-time scripts listens only on its socket.
      test: ["CMD", "pg_isready", "--dbname=postgresql://tracker@127.0.0.1:5432/tracker"]
      interval: 5s
      retries: 24

  redis:
    image: redis:7
    user: redis
    command: ["redis-server", "--port", "6379", "--dir", "/data", "--appendonly", "yes", "--requirepass", "${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}"]
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: ["CMD-SHELL", "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s
      retries: 24

  migrate:
    <<: *tracker
    command: ["tracker", "db", "upgrade"]
    restart: "no"
    environment:
      TRACKER_DATABASE_URL: postgresql://tracker@postgres:5432/tracker
      PGPASSWORD: *postgres-password
    depends_on:
      postgres: { condition: service_healthy }

  mlflow:
    <<: *tracker
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --backend-store-uri=postgresql+psycopg://tracker@postgres:5432/mlflow
      - --artifacts-destination=/data/artifacts
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
    environment:
      PGPASSWORD: *postgres-password
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_DISABLE_AGENT_HINT: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      MLFLOW_MODEL_CATALOG_URI: ""
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["mlflow:/data"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health', timeout=5)"]
      interval: 5s
      retries: 36

  worker:
    <<: *worker
    command: ["tracker", "worker", "--gpus", "none"]
    volumes: ["worker:/data"]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args: { TORCH_INDEX: "" }
    command: ["tracker", "worker"]
    volumes: ["gpu-worker:/data"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

volumes:
  postgres:
  redis:
  mlflow:
  worker:
  gpu-worker:
