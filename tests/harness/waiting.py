"""Waits for conditions, so that no test depends on how fast the machine is."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a hang should reach this, even on a slow machine that runs other tests at the same time.
PATIENCE_S = 240


def wait_for(
    condition: Callable[[], T | None],
    what: str,
    timeout_s: float = PATIENCE_S,
    longest_pause_s: float = 0.2,
) -> T:
    """Polls until `condition` returns a true value, and returns that value.

    The pauses grow with the time waited, so a short wait ends promptly and a long one costs little.
    """
    start = time.monotonic()
    while not (result := condition()):
        waited_s = time.monotonic() - start
        assert waited_s < timeout_s, f"gave up waiting for {what}"
        time.sleep(min(longest_pause_s, 0.005 + waited_s / 10))
    return result
