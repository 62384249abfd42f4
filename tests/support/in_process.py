"""The HTTP protocol class and the application in this process, to control how reads are split."""

import asyncio
import json
import logging
import re
import socket
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from typing import NamedTuple

import uvicorn
import uvloop
from uvicorn.server import ServerState

from service.api.state import AppState
from service.auth import api_keys
from service.server.asgi import AsgiApplication
from service.server.http_worker import HttpWorker
from service.settings import Settings
from service.storage.storage import Storage
from tests.support.servers import ADMIN_KEY

# Below LOGITD_CLIENT_SECONDS, so that the server's own timeout cannot end a hang.
TIMEOUT_SECONDS = 20
MODEL = "line"
PREDICT_TARGET = f"/predict?model={MODEL}&x1=1&x2=2"
PREDICT_BODY = json.dumps({"model": MODEL, "instances": [[1, 2]]}).encode()
H2C_HEADERS = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"]


class Response(NamedTuple):
    status: int
    request_id: str | None  # None if the server generated it
    body: bytes


class InProcessServer:
    """Serves `MODEL`. `key` has the scope predict, so that no request changes the service."""

    def __init__(self, data_directory, loop):
        settings = Settings(data_directory)
        storage = Storage.open(settings)
        self.key = api_keys.create_key(storage.database, "fuzz", "predict")["key"]
        self.app_state = AppState(settings, storage, ADMIN_KEY.encode())
        self.log = BufferingHandler(capacity=10**6)
        self.log.setLevel(logging.ERROR)
        self.state = ServerState()
        self._loop = loop
        options = HttpWorker.CONFIG_KWARGS | {"log_config": None, "timeout_keep_alive": 75}
        self.config = uvicorn.Config(AsgiApplication(self.app_state), **options)
        self.config.load()

    def exchange(self, segments, *, half_close=True, delay_seconds=0):
        """Send `segments` as separate reads, and return the responses up to the end of stream.

        A coroutine function among `segments` is awaited before the next one is sent.
        """
        self._has_received = asyncio.Event()
        self.log.flush()
        exchange = self._exchange(segments, half_close, delay_seconds)
        received = self._loop.run_until_complete(asyncio.wait_for(exchange, TIMEOUT_SECONDS))
        assert [self.log.format(record) for record in self.log.buffer] == []
        return list(parse_responses(received))

    async def wait_for_response(self):
        await self._has_received.wait()

    def _create_protocol(self):
        return self.config.http_protocol_class(self.config, self.state, {}, self._loop)

    async def _exchange(self, segments, half_close, delay_seconds):
        client, server = socket.socketpair()
        with client:
            client.setblocking(False)
            await self._loop.connect_accepted_socket(self._create_protocol, server)
            _, received = await asyncio.gather(
                self._send(client, segments, half_close, delay_seconds), self._receive(client)
            )
        while self.state.tasks or self.state.connections:
            await asyncio.sleep(0.001)
        return received

    async def _send(self, client, segments, half_close, delay_seconds):
        with suppress(ConnectionError):
            for segment in segments:
                await (segment() if callable(segment) else self._loop.sock_sendall(client, segment))
                # The loop polls the server's socket between these two iterations.
                await asyncio.sleep(0)
                await asyncio.sleep(delay_seconds)
            if half_close:
                client.shutdown(socket.SHUT_WR)

    async def _receive(self, client):
        received = b""
        with suppress(ConnectionResetError):
            while chunk := await self._loop.sock_recv(client, 2**20):
                received += chunk
                self._has_received.set()
        return received


@contextmanager
def run_in_process_server(data_directory):
    loop = uvloop.new_event_loop()
    server = InProcessServer(data_directory, loop)
    logging.root.addHandler(server.log)
    try:
        _create_model(server)
        yield server
    finally:
        logging.root.removeHandler(server.log)
        server.app_state.recorder.close()
        loop.close()


def _create_model(server):
    body = b'{"name": "%b", "features": ["x1", "x2"], "theta": [-3, 1, 1]}' % MODEL.encode()
    request = build_request("POST", "/models", ADMIN_KEY, body=body, headers=["Connection: close"])
    assert [response.status for response in server.exchange([request], half_close=False)] == [201]
    server.app_state.model_cache.get_model(MODEL)


def build_request(method, target, key, *, body=b"", headers=(), chunk_size=None, trailers=()):
    """Serialize a request. With `chunk_size`, its body is chunked."""
    lines = [f"{method} {target} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {key}"]
    if chunk_size:
        lines.append("Transfer-Encoding: chunked")
        chunks = [body[start : start + chunk_size] for start in range(0, len(body), chunk_size)]
        body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
        body += "\r\n".join(["0", *trailers, "", ""]).encode()
    elif body:
        lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*lines, *headers, "", ""]).encode("latin-1") + body


def parse_responses(stream):
    """Yield the final responses in `stream`, which must hold nothing else."""
    while stream:
        head, separator, stream = stream.partition(b"\r\n\r\n")
        assert separator, head
        status = int(re.match(rb"HTTP/1\.1 (\d{3}) ", head)[1])
        if status == 100:
            continue
        headers = dict(line.split(": ", 1) for line in head.decode("latin-1").split("\r\n")[1:])
        # The response to HEAD has a length and no body.
        has_body = stream and not stream.startswith(b"HTTP/1.1 ")
        length = int(headers["content-length"]) if has_body else 0
        body, stream = stream[:length], stream[length:]
        assert len(body) == length
        is_generated = re.fullmatch(r"[0-9a-f]{12}-[0-9a-f]+", headers["x-request-id"])
        yield Response(status, None if is_generated else headers["x-request-id"], body)
