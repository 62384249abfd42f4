"""Background loops that survive unexpected errors."""

import logging
import threading
import time
from collections.abc import Callable

RESTART_DELAY_SECONDS = 1

log = logging.getLogger(__name__)


def run_with_restarts(loop: Callable[[], None]) -> None:
    """Call `loop`, and after each exception log it and call `loop` again, until it returns."""
    while True:
        try:
            return loop()
        except Exception:
            log.exception("%s failed unexpectedly, and will restart", loop.__qualname__)
            time.sleep(RESTART_DELAY_SECONDS)


def start_background_thread(loop: Callable[[], None]) -> threading.Thread:
    """Run `loop` with restarts in a daemon thread."""
    thread = threading.Thread(
        target=run_with_restarts, args=[loop], name=loop.__qualname__, daemon=True
    )
    thread.start()
    return thread
