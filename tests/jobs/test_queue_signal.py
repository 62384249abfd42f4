"""The signal that wakes idle workers."""

import os
import threading

from service.jobs.queue_signal import QueueSignal


def test_each_worker_receives_signal_once(tmp_path):
    os.utime(tmp_path, (0, 0))
    workers, stop_event = [QueueSignal(tmp_path), QueueSignal(tmp_path)], threading.Event()
    for worker in workers:
        worker.wait(0, stop_event)
    QueueSignal(tmp_path).send()
    assert [worker.wait(0, stop_event) for worker in workers * 2] == [True, True, False, False]


def test_missing_directory_gives_no_signal_and_no_error(tmp_path):
    signal = QueueSignal(tmp_path / "absent")
    signal.send()
    assert not signal.wait(0, threading.Event())
