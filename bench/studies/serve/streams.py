"""Keeps answers streaming while something else is measured."""

import contextlib
import threading
import time
from collections.abc import Iterator

from tests.harness.completions import open_completion
from tests.harness.processes import Process

STREAMS = 8


@contextlib.contextmanager
def streaming(server: Process) -> Iterator[list[float]]:
    """Yields a list that gathers the times at which the first stream's tokens come."""
    times: list[float] = []
    stop = threading.Event()

    def watch() -> None:
        fields = {"prompt": "Once upon a time", "max_tokens": 4000, "temperature": 0}
        with open_completion(server, stream=True, n=STREAMS, **fields) as events:
            for line in events:
                if b'"index":0' in line:
                    times.append(time.perf_counter())
                if stop.is_set():
                    return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield times
    finally:
        stop.set()
        watcher.join()
