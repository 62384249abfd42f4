x-logitd: &logitd
  build: .
  init: true
  # After a reboot Docker ignores depends_on, and `serve` exits until Postgres is reachable.
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    postgres:
      condition: service_healthy
  volumes:
    - data:/data
    - secrets:/secrets:ro

# Each is passed on if it is set. Without them, dataset files are in the `data` volume.
x-bucket: &bucket
  LOGITD_DATASET_URL:
  AWS_ENDPOINT_URL:
  AWS_REGION:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:

x-settings: &settings
  <<: *bucket
  LOGITD_DATABASE_URL: postgresql://logitd@postgres/logitd
  PGPASSFILE: /secrets/pgpass
  LOGITD_DASK_SCHEDULER: &scheduler tcp://dask-scheduler:8786

# Dask runs any code that it is sent, so it has a network of its own and no database password.
x-dask: &dask
  build: .
  init: true
  restart: unless-stopped
  profiles: [dask]
  networks: [dask]
  healthcheck:
    disable: true

services:
  logitd:
    <<: *logitd
    command: [logitd, serve, --host, 0.0.0.0, --port, "8000", --no-worker]
    environment:
      <<: *settings
      # If this is empty a key is generated: docker-compose exec logitd logitd key
      LOGITD_ADMIN_KEY: ${LOGITD_ADMIN_KEY:-}
    ports:
      - ${LOGITD_PUBLISH:-127.0.0.1:8000}:8000

  worker:
    <<: *logitd
    command: [logitd, worker]
    environment: *settings
    networks: [default, dask]
    # The image's check calls the API, which a worker does not serve.
    healthcheck:
      disable: true

  dask-scheduler:
    <<: *dask
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard]

  dask-worker:
    <<: *dask
    command: [dask, worker, *scheduler, --no-dashboard]
    environment:
      <<: *bucket
      # Dask's own setting makes glibc release every block's arrays, which slows a fit by half.
      MALLOC_MMAP_THRESHOLD_: "16777216"
      MALLOC_TRIM_THRESHOLD_: "67108864"
    depends_on: [dask-scheduler]
    scale: 2
    # At the same path as for the training worker, which sends them the files' names.
    volumes:
      - data:/data:ro

  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    # Runs as root, before the image's own entry point steps down to the postgres user.
    # libpq ignores a password file that others may read, so it goes to logitd's user alone.
    entrypoint:
      - bash
      - -euc
      - |
        if [ ! -s /secrets/pgpass ]; then
          password=$$(od -An -N24 -tx1 /dev/urandom)
          install -o 10001 -m 600 /dev/null /secrets/draft
          echo "*:*:*:logitd:$${password// /}" > /secrets/draft
          sync /secrets/draft
          mv /secrets/draft /secrets/pgpass
        fi
        POSTGRES_PASSWORD=$$(cut -d: -f5 /secrets/pgpass) exec docker-entrypoint.sh postgres
    environment:
      POSTGRES_USER: logitd
      POSTGRES_DB: logitd
    healthcheck:
      # Over TCP, since the temporary server of a first start listens on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, logitd]
      interval: 5s
      start_period: 60s
    volumes:
      - database:/var/lib/postgresql/data
      - secrets:/secrets

networks:
  dask:

volumes:
  data:
  database:
  secrets:
