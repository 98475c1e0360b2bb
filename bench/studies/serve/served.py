"""The server that the studies of scripts/bench-serve measure."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.harness.processes import NO_REQUEST_LOG, Server

# The device cache and the host cache each have this size, unless a study's flags say otherwise.
CACHE_BYTES = 256 * 2**20


@contextlib.contextmanager
def serve(model: Path, nvme_dir: Path, *flags: str) -> Iterator[Server]:
    """Runs `rekindle serve`. At the end it stops gracefully, and so saves its cache."""
    caches = (f"--device-cache={CACHE_BYTES}", f"--host-cache={CACHE_BYTES}")
    with (
        tempfile.TemporaryDirectory() as home,
        Server(
            model, Path(home), f"--nvme-dir={nvme_dir}", NO_REQUEST_LOG, *caches, *flags
        ) as server,
    ):
        yield server
