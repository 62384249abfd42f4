"""The HTTP client of the command line: requests, error mapping, and file transfer."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import click
import httpx

from service.cli import output
from service.errors import escape_unprintable, pluralize

EXIT_FAILURE, EXIT_NO_SERVER = 1, 3
CHUNK_BYTES = 2**20
# There is no read timeout, because a large file may take minutes to convert or score.
HTTP_TIMEOUT = httpx.Timeout(None, connect=5)
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")

_API_KEY_HINT = " Set LOGITD_KEY; on the server, `logitd key` prints the generated admin key."


class CommandError(click.ClickException):
    """A failed command. Like an API error, `problem` has at least `code` and `detail`."""

    def __init__(self, problem: dict[str, Any], exit_code: int = EXIT_FAILURE) -> None:
        hint = _API_KEY_HINT if problem.get("status") == 401 else ""
        super().__init__(escape_unprintable(f"{problem['detail']}{hint}"))
        self.exit_code = exit_code  # type: ignore[misc]
        self._json_problem = problem if output.is_json_output() else None

    def show(self, file: IO[Any] | None = None) -> None:
        """Print the message to stderr and, with --json, the problem to stdout."""
        if self._json_problem:
            output.print_json(self._json_problem)
        super().show(file)


class ApiClient:
    """A client of the logitd API that raises CommandError for every failed request."""

    def __init__(self, url: str, api_key: str) -> None:
        base_url = _parse_server_url(url)
        if not (api_key.isascii() and api_key.isprintable()):
            raise click.UsageError("LOGITD_KEY must contain only printable ASCII characters.")
        self.url = str(base_url.copy_with(userinfo=b"")).rstrip("/")
        self.has_api_key = bool(api_key)
        self._http_client = httpx.Client(
            base_url=base_url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=HTTP_TIMEOUT,
            # Bypass proxies for loopback addresses, which would refer to the proxy's host.
            trust_env=base_url.host not in LOOPBACK_HOSTS,
        )

    def close(self) -> None:
        """Close the connection pool."""
        self._http_client.close()

    def get(self, *path: str, **query: Any) -> Any:
        """Send a GET request and return its JSON response. None values in `query` are omitted."""
        params = {name: value for name, value in query.items() if value is not None}
        return self.request("GET", *path, params=params)

    def request(self, method: str, *path: str, **request_options: Any) -> Any:
        """Send a request and return its JSON response, or None for 204 No Content."""
        with self.stream(method, *path, **request_options) as response:
            response.read()
        try:
            return None if response.status_code == httpx.codes.NO_CONTENT else response.json()
        except ValueError:
            raise self._build_unexpected_response_error(response) from None

    @contextmanager
    def stream(self, method: str, *path: str, **request_options: Any) -> Iterator[httpx.Response]:
        """Send a request and yield the successful response, with its body unread.

        Each element of `path` is URL-encoded as one segment. `request_options` are passed to httpx.
        Raise a click exception for an error response or a connection failure.
        """
        try:
            url_path = "/".join(quote(segment, safe=":@") for segment in path)
            with self._http_client.stream(method, f"/{url_path}", **request_options) as response:
                if not response.is_success:
                    raise self._build_response_error(response)
                yield response
        except UnicodeEncodeError:
            raise click.UsageError("An argument is not valid UTF-8.") from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise _build_no_server_error(
                f"Cannot connect to {self.url} ({error}). Start a server with `logitd serve`, "
                "or set LOGITD_URL."
            ) from None
        except httpx.RequestError as error:
            raise _build_no_server_error(
                f"The connection to {self.url} was lost ({error})."
            ) from None

    def _build_response_error(self, response: httpx.Response) -> CommandError:
        """Convert an error response to a CommandError."""
        response.read()
        with suppress(ValueError, KeyError):
            if response.headers["Content-Type"] == "application/problem+json":
                return CommandError(response.json())
        return self._build_unexpected_response_error(response)

    def _build_unexpected_response_error(self, response: httpx.Response) -> CommandError:
        """Return the error for a response that does not come from logitd."""
        return _build_no_server_error(
            f"The server at {self.url} is not logitd: it returned {response.status_code} "
            f"{response.reason_phrase}. Check LOGITD_URL and any proxy configuration."
        )


def get_remaining_bytes(file: IO[bytes]) -> int | None:
    """Return the number of unread bytes in `file`, or None if it is not seekable."""
    return os.fstat(file.fileno()).st_size - file.tell() if file.seekable() else None


def iter_file_chunks(
    file: IO[bytes], on_chunk_sent: Callable[[int], object] = bool
) -> Iterator[bytes]:
    """Yield `file` in chunks, and call `on_chunk_sent` with the size of each consumed chunk."""
    while chunk := file.read(CHUNK_BYTES):
        yield chunk
        on_chunk_sent(len(chunk))


def build_content_length_header(file: IO[bytes]) -> dict[str, str]:
    """Return Content-Length if it is known, so that the server can reject a large file early."""
    return {"Content-Length": str(size_bytes)} if (size_bytes := get_remaining_bytes(file)) else {}


def _parse_server_url(url: str) -> httpx.URL:
    """Parse `url`, whose scheme defaults to http. Raise UsageError if it is invalid."""
    with suppress(httpx.InvalidURL):
        base_url = httpx.URL(url if "://" in url else f"http://{url}")
        if base_url.scheme in ("http", "https") and base_url.host and (base_url.port or 0) < 2**16:
            return base_url
    raise click.UsageError("Invalid server URL; expected http://HOST:PORT. Check LOGITD_URL.")


def _build_no_server_error(detail: str) -> CommandError:
    """Return a `no_server` error, which exits with EXIT_NO_SERVER."""
    return CommandError({"code": "no_server", "detail": detail}, EXIT_NO_SERVER)


def save_response(response: httpx.Response, output_path: Path | None) -> None:
    """Stream the response body to `output_path`, or to stdout if that is None or `-`.

    Control characters are escaped only if stdout is a terminal.
    """
    if output_path is not None and output_path != Path("-"):
        size_bytes = _write_atomically(response, output_path)
        if output.is_json_output():
            output.print_json({"file": str(output_path), "bytes": size_bytes})
        output.print_diagnostic(f"Wrote {pluralize(size_bytes, 'byte')} to {output_path}.")
    elif sys.stdout.isatty():
        for line in response.iter_lines():
            output.print_line(line)
    else:
        sys.stdout.buffer.writelines(response.iter_bytes())


def _write_atomically(response: httpx.Response, output_path: Path) -> int:
    """Write the response body to `output_path`, and return its size in bytes.

    The body goes to a temporary file first, so an interrupted download leaves an existing file
    intact.
    """
    # A symlink or a device, such as /dev/stdout, must be written to and not replaced.
    is_special = output_path.is_symlink() or (output_path.exists() and not output_path.is_file())
    write_path = output_path if is_special else output_path.with_name(f"{output_path.name}.part")
    try:
        with write_path.open("wb") as file:
            size_bytes = sum(map(file.write, response.iter_bytes()))
        if not is_special:
            write_path.replace(output_path)
    finally:
        if not is_special:
            write_path.unlink(missing_ok=True)
    return size_bytes
