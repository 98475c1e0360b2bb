"""Measures how a long prompt disturbs running streams, computed in slices and in one step."""

import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.studies.runs import print_row
from bench.studies.serve.served import serve
from bench.studies.serve.streams import streaming
from tests.harness.completions import random_prompt, time_completion
from tests.harness.processes import Process

LENGTHS = (512, 1024, 2048, 4096)
SHORT_TOKENS = 32
SHORT_DELAY_S = 0.03
UNSLICED = ("--max-batch-tokens=8192", "--slo-itl=1h")


def disturb(server: Process, tokens: int) -> tuple[float, float, float]:
    """Returns the streams' longest gap, and the times to a short and a long prompt's token."""
    with streaming(server) as times, ThreadPoolExecutor() as pool:
        time.sleep(0.3)
        pending = pool.submit(time_completion, server, random_prompt(tokens))
        time.sleep(SHORT_DELAY_S)
        short = time_completion(server, random_prompt(SHORT_TOKENS))
        long = pending.result()
        time.sleep(0.1)
    gap = max(end - start for start, end in itertools.pairwise(times))
    return gap, short.seconds, long.seconds


def measure_slicing(model: Path, disk: Path, rounds: int) -> None:
    print("Milliseconds, unsliced → sliced")
    print_row("prompt", "longest gap", "short request's TTFT", "long request's TTFT")
    flags = ("--host-cache=0", "--nvme-cache=0")
    with serve(model, disk, *flags, *UNSLICED) as whole, serve(model, disk, *flags) as sliced:
        for tokens in LENGTHS:
            rows = [(disturb(whole, tokens), disturb(sliced, tokens)) for _ in range(rounds)]
            cells = []
            for figure in range(3):
                before, after = (
                    statistics.median(row[side][figure] for row in rows) for side in (0, 1)
                )
                cells.append(f"{before * 1e3:,.0f} → {after * 1e3:,.0f} ({after / before:.2f}×)")
            print_row(tokens, *cells)
