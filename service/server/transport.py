"""Write buffering and read flow control for HTTP connections."""

import asyncio
from collections.abc import Sized
from typing import Any

from uvicorn.protocols.http.flow_control import FlowControl


class CoalescingTransport:
    """A transport wrapper that defers writes to the next iteration of the event loop.

    A response's head and body then take one system call, and the fast path scores consecutive
    requests with no system call between them.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._pending_chunks: list[bytes] = []
        self._written_bytes = 0
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    @property
    def sent_bytes(self) -> int:
        """The number of bytes that have been passed to the socket."""
        return self._written_bytes - self._transport.get_write_buffer_size()

    def write(self, data: bytes) -> None:
        """Buffer `data`, and schedule a flush if none is pending."""
        if not self._pending_chunks:
            self._loop.call_soon(self._flush)
        self._pending_chunks.append(data)

    def close(self) -> None:
        """Flush the buffer and close the transport."""
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        """Write the buffered chunks at once, or discard them if the transport is closing."""
        data, self._pending_chunks = b"".join(self._pending_chunks), []
        if data and not self.is_closing():
            self._written_bytes += len(data)
            self._transport.write(data)


class PipelineFlowControl(FlowControl):
    """Limits the queued pipelined requests of a connection to those of one read.

    uvicorn resumes reading after each response, so its queue could grow without limit.
    """

    def __init__(self, transport: asyncio.Transport, queued_requests: Sized) -> None:
        super().__init__(transport)
        self._queued_requests = queued_requests

    def resume_reading(self) -> None:
        """Resume reading only if no pipelined request is queued."""
        if not self._queued_requests:
            super().resume_reading()
