"""Throughput measurement with wrk. The servers are pinned to one core, and wrk to another."""

import os
import re
import statistics
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import httpx

from benchmarks.harness import Result
from tests.support.client import ApiClient
from tests.support.servers import ADMIN_KEY, Process, wait_until

TOTAL_SECONDS = 8
CONNECTION_COUNT = 16


@dataclass(frozen=True)
class BenchmarkRequest:
    """A request to one server: POST if it has a `body`, and otherwise GET."""

    api: ApiClient
    path: str
    body: bytes | None = None
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})

    def send(self):
        """Send the request once and return the response. Raise on an error status."""
        method = "POST" if self.body else "GET"
        response = self.api.request(method, self.path, content=self.body, headers=self.headers)
        return response.raise_for_status()


@contextmanager
def run_peer_server(command, directory, port, ready_path):
    """Start `command`, wait for `ready_path`, pin the server, and yield a client for it."""
    with (
        Process(command, directory) as process,
        ApiClient(f"http://127.0.0.1:{port}", ADMIN_KEY) as api,
    ):

        def is_ready():
            assert process.process.poll() is None, process.log
            with suppress(httpx.TransportError):
                return api.get(ready_path).is_success

        wait_until(is_ready)
        pin_to_first_cpu(process)
        yield api


def pin_to_first_cpu(server):
    """Pin every thread of `server` and its descendants to the first available CPU."""
    for pid in (server.process.pid, *server.list_descendants()):
        command = ["taskset", "-apc", str(min(os.sched_getaffinity(0))), str(pid)]
        subprocess.run(command, check=True, capture_output=True)


def compare_throughput(case, directory, logitd_request, peer_requests, min_ratio, round_seconds=1):
    """Return the throughput of `logitd_request` relative to the fastest of `peer_requests`.

    Short rounds are interleaved, so that a temporary slowdown of the machine affects all servers.
    """
    requests = [logitd_request, *peer_requests.values()]
    rounds = [
        [_run_wrk(request, directory, round_seconds) for request in requests]
        for _ in range(max(TOTAL_SECONDS // round_seconds, 3))
    ]
    rate, *peer_rates = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{case}: {rate:,.0f}/s, peers {dict(zip(peer_requests, peer_rates, strict=True))}",
        flush=True,
    )
    best_rate, name = max(zip(peer_rates, peer_requests, strict=True))
    return Result.from_comparison(
        case, f"{rate:,.0f}/s", f"{best_rate:,.0f}/s, {name}", rate / best_rate, min_ratio
    )


def _run_wrk(request, directory, seconds):
    """Repeat `request` with wrk for `seconds`, and return the requests per second."""
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"} | (request.headers if request.body else {})
    lines = [f'wrk.headers["{name}"] = "{value}"' for name, value in headers.items()]
    if request.body:
        (directory / "body").write_bytes(request.body)
        lines += ['wrk.method = "POST"', f'wrk.body = io.open("{directory}/body", "rb"):read("*a")']
    (script := directory / "request.lua").write_text("\n".join(lines))
    command = ["taskset", "-c", str(max(os.sched_getaffinity(0))), "wrk", "-t1", "--timeout=10s"]
    command += [f"-c{CONNECTION_COUNT}", f"-d{seconds}s", "-s", script]
    report = subprocess.check_output([*command, f"{request.api.base_url}{request.path}"], text=True)
    assert not re.search("Non-2xx|Socket errors", report), report
    # Drain wrk's outstanding requests, so that they do not overlap the next server's round.
    request.send()
    return float(re.search(r"Requests/sec:\s+(\S+)", report)[1])
