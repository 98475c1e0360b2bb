"""Times the loading of long prompts from NVMe, against fio and against computing them."""

import itertools
import statistics
import time
from pathlib import Path

from bench.studies.serve.disk_rate import DiskRate
from bench.studies.serve.served import serve
from bench.studies.serve.streams import STREAMS, streaming
from tests.harness.completions import Timing, random_prompt, time_completion
from tests.harness.processes import Process

FROM_NVME = {"from": "nvme", "to": "host"}


def restore(server: Process, prompt: list[int]) -> Timing:
    answer = time_completion(server, prompt)
    if answer.cached_tokens == 0:
        raise SystemExit("a stored prompt was computed again")
    return answer


def print_spread(name: str, values: list[float]) -> None:
    print(f"{name:52}{statistics.median(values):9.2f}  ({min(values):.2f} to {max(values):.2f})")


def measure_first_tokens(model: Path, disk: Path, prompts: list[list[int]]) -> None:
    with serve(model, disk / "kv") as server:
        colds = [time_completion(server, prompt).seconds for prompt in prompts]
        written = server.transferred_bytes("device", "host")
    fio = DiskRate(disk, int(written))
    print(f"fio is fastest with {fio.settings}")

    rows = []
    for prompt, cold in zip(prompts, colds, strict=True):
        fio_rate = fio.measure()
        with serve(model, disk / "kv") as server:
            warm = restore(server, prompt)
            size = server.transferred_bytes("nvme", "host")
            rate = size / server.metric("rekindle_transfer_seconds_total", **FROM_NVME)
            resident = restore(server, prompt)
        rows.append(
            {
                "tokens cached after a restart": warm.cached_tokens,
                "MB read": size / 1e6,
                "fio, GB/s": fio_rate / 1e9,
                "restore, GB/s": rate / 1e9,
                "restore / fio": rate / fio_rate,
                "fio's time for those bytes, ms": size / fio_rate * 1e3,
                "first token, cold, ms": cold * 1e3,
                "first token, from NVMe, ms": warm.seconds * 1e3,
                "first token, from device memory, ms": resident.seconds * 1e3,
                "from NVMe / fio's time": warm.seconds / (size / fio_rate),
                "cold / from NVMe": cold / warm.seconds,
            }
        )
    for name in rows[0]:
        print_spread(name, [row[name] for row in rows])


def measure_decodes(model: Path, disk: Path, prompts: list[list[int]], *flags: str) -> None:
    """Measures how much loading a prompt from NVMe slows the streams that are running.

    The prompts take turns, so each has left device memory by the time it comes again.
    """
    restores = []
    with serve(model, disk / "kv", "--host-cache=0", *flags) as server:
        with streaming(server) as times:
            for prompt in prompts * 4:
                time.sleep(0.2)
                restores.append(restore(server, prompt))
        size = server.transferred_bytes("nvme", "host")

    # The step that computes a request's token would slow the streams even without a load from
    # NVMe, so it is counted apart.
    gaps: dict[str, list[float]] = {"alone": [], "loading": [], "answering": []}
    for start, end in itertools.pairwise(times):
        middle = (start + end) / 2
        answer = next((a for a in restores if a.start < end and middle < a.start + a.seconds), None)
        kind = "alone"
        if answer:
            is_last = answer.start + answer.seconds < end + (end - start) / 2
            kind = "answering" if is_last else "loading"
        gaps[kind].append((end - start) * 1e3)
    alone, loading, answering = map(statistics.fmean, gaps.values())
    print(
        f"{STREAMS} streams {' '.join(flags) or 'on every core'}: {alone:.1f} ms between tokens; "
        f"{loading:.1f} ms ({loading / alone - 1:+.0%}) while a prompt loads, and {answering:.1f} "
        f"ms in the step that answers it; {len(restores)} restores of "
        f"{size / len(restores) / 1e6:.0f} MB took "
        f"{statistics.median(answer.seconds for answer in restores) * 1e3:.0f} ms each"
    )


def measure_restore(model: Path, disk: Path, tokens: int, rounds: int, cores: int) -> None:
    prompts = [random_prompt(tokens) for _ in range(rounds)]
    measure_first_tokens(model, disk, prompts)
    measure_decodes(model, disk, prompts)
    if cores > 1:
        measure_decodes(model, disk, prompts, f"--threads={cores - 1}")
