FROM python:3.14-slim-trixie AS build

WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY migrations migrations
COPY service service
RUN python -m venv /opt/logitd \
    && /opt/logitd/bin/pip install --no-cache-dir --constraint constraints.txt '.[dask,s3]'


FROM python:3.14-slim-trixie

# A new volume takes its owner from the directory that it is mounted on.
# docker-compose.yml gives the database password to the same user id.
RUN useradd --uid 10001 --no-log-init --no-create-home --home-dir /data logitd \
    && install -d -o 10001 -m 700 /data
COPY --from=build /opt/logitd /opt/logitd

ENV PATH=/opt/logitd/bin:$PATH LOGITD_DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000

# http.client, unlike urllib, ignores any proxy in the container's environment.
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import http.client, sys; api = http.client.HTTPConnection('127.0.0.1', 8000); api.request('GET', '/health/ready'); sys.exit(api.getresponse().status != 200)"]

CMD ["logitd", "serve", "--host", "0.0.0.0", "--port", "8000"]
