"""The HTTP process's handle on the subprocess that renders plots.

Rendering in a subprocess keeps matplotlib's memory and CPU use out of the HTTP process. Requests
and responses are pickled over the subprocess's stdin and stdout.
"""

import atexit
import pickle
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from service.errors import ServiceUnavailableError
from service.plots.catalog import PlotRequest
from service.plots.data import PlotData
from service.subprocesses import start_python_module

RENDER_TIMEOUT_SECONDS = 30


class RendererProcess:
    """A handle to the subprocess, which starts on first use and exits at EOF. Not thread-safe."""

    def __init__(self, font_cache_directory: Path) -> None:
        self._font_cache_directory = font_cache_directory
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop_process)

    def render_plot(self, request: PlotRequest, plot_data: Sequence[PlotData]) -> bytes:
        """Render `request` in the subprocess, and return the image or raise its error.

        Raise ServiceUnavailableError if the subprocess exits or exceeds RENDER_TIMEOUT_SECONDS.
        """
        # An existing subprocess may have exited since the last plot, so retry once with a new one.
        for _ in range(1 if self._process is None else 2):
            try:
                response = self._send_request((request, plot_data))
            except OSError, EOFError, pickle.UnpicklingError:
                self._stop_process()
                continue
            if isinstance(response, bytes):
                return response
            raise response
        raise ServiceUnavailableError(
            "drawing_failed",
            f"Rendering the {request.kind} plot failed: the renderer process exited or exceeded "
            f"the {RENDER_TIMEOUT_SECONDS} s timeout. Retry the request.",
        )

    def _send_request(self, message: object) -> bytes | Exception:
        """Send `message` and return the response. Kill the subprocess if it times out."""
        process = self._process = self._process or self._start_process()
        assert process.stdin
        assert process.stdout
        kill_timer = threading.Timer(RENDER_TIMEOUT_SECONDS, process.kill)
        kill_timer.daemon = True
        kill_timer.start()
        try:
            pickle.dump(message, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)  # type: ignore[no-any-return]
        finally:
            kill_timer.cancel()

    def _start_process(self) -> subprocess.Popen[bytes]:
        """Start the subprocess, with pipes for stdin and stdout."""
        environment = {
            # A container's user may have no home directory.
            "MPLCONFIGDIR": str(self._font_cache_directory),
            "MPLBACKEND": "agg",
        }
        return start_python_module(
            "service.plots.renderer_main",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            extra_environment=environment,
        )

    def _stop_process(self) -> None:
        """Kill the subprocess, if any, and close its pipes."""
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()
