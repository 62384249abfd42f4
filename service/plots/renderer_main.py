"""The entry point of the renderer subprocess, which `renderer_process` starts."""

import logging
import pickle
import signal
import sys
from contextlib import suppress

from service.errors import InvalidInputError
from service.monitoring import logs

logger = logging.getLogger(__name__)


def serve_render_requests() -> None:
    """Read pickled `render_image` arguments from stdin and pickle each image to stdout, until EOF.

    On failure, write the InvalidInputError, or log any other exception and write a RuntimeError.
    """
    # Ctrl-C signals the whole process group, but the server may still have requests to finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logs.configure_logging("error")
    # matplotlib's warnings can quote column and class names, which must not be logged.
    logging.disable(logging.WARNING)
    from service.plots.render import render_image

    with (
        suppress(EOFError, pickle.UnpicklingError, BrokenPipeError),
        sys.stdout.buffer as response_stream,
    ):
        while True:
            message = pickle.load(sys.stdin.buffer)
            response: bytes | Exception
            try:
                response = render_image(*message)
            except InvalidInputError as error:
                response = error
            except Exception:
                logger.exception("Plot rendering failed")
                response = RuntimeError("Rendering failed; the renderer process logged the cause.")
            del message
            pickle.dump(response, response_stream)
            response_stream.flush()


if __name__ == "__main__":
    serve_render_requests()
