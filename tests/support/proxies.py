"""An HTTP proxy on loopback that records, throttles, rejects or stalls requests."""

import http.client
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CHUNK_BYTES = 2**16


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream_url.removeprefix("http://")
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # the request line and headers of each
        self.rejected_methods = {}  # the response's status, by method
        self.bytes_per_second = float("inf")  # shared by all request bodies
        self.is_hung = False
        self.link_lock, self.closed = threading.Lock(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def forward_request(self):
        proxy, body = self.server, self.read_body()
        proxy.requests.append(f"{self.requestline}\n{self.headers}")
        if proxy.is_hung:
            proxy.closed.wait()
        elif status := proxy.rejected_methods.get(self.command):
            self.send_error(status)
        else:
            connection = http.client.HTTPConnection(proxy.upstream)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())
            connection.close()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request  # noqa: N815

    def read_body(self):
        length, chunks = int(self.headers.get("Content-Length", 0)), []
        for offset in range(0, length, CHUNK_BYTES):
            chunks.append(self.rfile.read(min(CHUNK_BYTES, length - offset)))
            with self.server.link_lock:
                time.sleep(len(chunks[-1]) / self.server.bytes_per_second)
        return b"".join(chunks)

    def log_message(self, *_):
        pass
