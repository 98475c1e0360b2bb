"""Searches for the settings with which llama.cpp is fastest at a workload."""

import hashlib
import json
import sys
from dataclasses import asdict, replace
from statistics import median
from typing import Any

from bench.micro.kernels.llama_side import LlamaCpp, Settings
from bench.micro.kernels.ours import Sequences
from bench.micro.kernels.to_gguf import TYPES, GgufFiles
from bench.micro.kernels.workloads import Workload

# Settings that reach less than this share of the best rate in one round get no further rounds.
HOPELESS_RATIO = 0.7


def choices(files: GgufFiles, work: Workload, weights: str) -> dict[str, list[Any]]:
    """Returns the settings of llama.cpp that can matter to this workload, with their values."""
    values: dict[str, list[Any]] = {"flash_attention": [True, False], "kv": list(TYPES)}
    if weights in TYPES:
        values["weights"] = list(TYPES)
    else:
        values["repack"] = [True, False]
    if work.slice_tokens > 1:
        values["micro_batch"] = [n for n in (128, 256, 512, 1024, 2048) if n <= work.tokens]
    if files.has_window:
        values["swa_full"] = [False, True]
    if work.streams > 1:
        values["unified_kv"] = [False, True]
    return values


def neighbours(files: GgufFiles, work: Workload, settings: Settings) -> list[Settings]:
    return [
        replace(settings, **{name: value})
        for name, values in choices(files, work, settings.weights).items()
        for value in values
    ]


def search(
    files: GgufFiles, weights: str, threads: int, work: Workload, sequences: Sequences
) -> Settings:
    """Changes one setting at a time, until no change is faster."""

    def warmed_up(settings: Settings) -> LlamaCpp:
        side = LlamaCpp(files, settings, threads, sequences)
        if work.context:
            # Computing every stream's context for each setting would take most of the time.
            work.prepare(side, sequences[:1])
            side.copy_first_sequence(work.streams)
        work.rate(side, sequences)
        return side

    best = Settings(weights)
    champion = warmed_up(best)
    tried = {best}
    while untried := [each for each in neighbours(files, work, best) if each not in tried]:
        tried.add(untried[0])
        challenger = warmed_up(untried[0])
        # The two take turns, so that a noisy moment cannot leave llama.cpp with slow settings. Two
        # rounds that agree settle the median of three.
        ratios: list[float] = []
        while len(ratios) < 2 or (len(ratios) == 2 and min(ratios) < 1 < max(ratios)):
            ratios.append(work.rate(challenger, sequences) / work.rate(champion, sequences))
            if ratios[0] < HOPELESS_RATIO:
                break
        print(f"  {median(ratios):.2f} of the best so far: {untried[0]}", file=sys.stderr)
        if median(ratios) > 1:
            best, champion, challenger = untried[0], challenger, champion
        challenger.close()
    champion.close()
    return best


def best_settings(
    files: GgufFiles, weights: str, threads: int, work: Workload, sequences: Sequences
) -> Settings:
    """Returns what the search found, now or in an earlier run with this build of llama.cpp."""
    key = repr((sys.prefix, weights, threads, work, choices(files, work, weights)))
    file = files.folder / f"settings-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if not file.exists():
        print(f"Searching for llama.cpp's best settings, to keep in {file}", file=sys.stderr)
        file.write_text(json.dumps(asdict(search(files, weights, threads, work, sequences))))
    return Settings(**json.loads(file.read_text()))
