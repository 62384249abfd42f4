#!/bin/bash
# Emulates the postgres image's entry point: drops root privileges, creates the user and the
# database on first start, and requires a password from TCP clients.
set -euo pipefail

if [ "$(id -u)" = 0 ]; then
    chown nobody "$PGDATA"
    exec setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    initdb --no-sync --encoding UTF8 --auth scram-sha-256 --username "$POSTGRES_USER" \
        --pwfile <(echo "${POSTGRES_PASSWORD:?}")
    echo "CREATE DATABASE $POSTGRES_DB" | postgres --single postgres
fi
exec "$@" -c listen_addresses=127.0.0.1 -c unix_socket_directories=
