"""Measures this machine's limits, llama.cpp and Rekindle's CPU backend in one run."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Any

import llama_cpp
import tokenizers

from bench.micro.kernels.llama_side import LlamaCpp, Settings
from bench.micro.kernels.ours import Sequences, parse_options, start_ours
from bench.micro.kernels.to_gguf import TYPES, convert
from bench.micro.kernels.workloads import WORKLOADS, Limits, Workload, read_config

# llama.cpp rounds activations to 16 bits, so it may rank two nearly equal tokens the other way.
LOGIT_MARGIN = 0.25
# Settings that reach less than this share of the best rate in one round get no further rounds.
HOPELESS_RATIO = 0.7


def choices(work: Workload) -> dict[str, list[Any]]:
    """Returns the settings of llama.cpp that can matter to this workload, with their values."""
    values: dict[str, list[Any]] = {
        "weights": list(TYPES),
        "flash_attention": [True, False],
        "kv": list(TYPES),
    }
    if work.slice_tokens > 1:
        values["micro_batch"] = [n for n in (128, 256, 512, 1024, 2048) if n <= work.tokens]
    if work.streams > 1:
        values["unified_kv"] = [False, True]
    return values


def neighbours(work: Workload, settings: Settings) -> list[Settings]:
    return [
        replace(settings, **{name: value})
        for name, values in choices(work).items()
        for value in values
    ]


def best_llama_cpp(
    start: Callable[[Settings], LlamaCpp], work: Workload, sequences: Sequences
) -> tuple[Settings, LlamaCpp]:
    """Changes one setting at a time, until no change is faster."""

    def warmed_up(settings: Settings) -> LlamaCpp:
        side = start(settings)
        work.prepare(side, sequences)
        work.rate(side, sequences)
        return side

    best = Settings()
    champion = warmed_up(best)
    tried = {best}
    while untried := [settings for settings in neighbours(work, best) if settings not in tried]:
        tried.add(untried[0])
        challenger = warmed_up(untried[0])
        # The two take turns, so that a noisy moment cannot leave llama.cpp with slow settings.
        ratios = [work.rate(challenger, sequences) / work.rate(champion, sequences)]
        while len(ratios) < 3 and ratios[0] > HOPELESS_RATIO:
            ratios.append(work.rate(challenger, sequences) / work.rate(champion, sequences))
        print(f"  {median(ratios):.2f} of the best so far: {untried[0]}", file=sys.stderr)
        if median(ratios) > 1:
            best, champion, challenger = untried[0], challenger, champion
        challenger.close()
    return best, champion


def spread(rates: list[float]) -> str:
    return f"{median(rates):,.0f} ({min(rates):,.0f}-{max(rates):,.0f})"


@dataclass(frozen=True)
class Result:
    name: str
    settings: Settings
    their_rates: list[float]
    our_rates: list[float]
    same_tokens: int
    resident_bytes: int

    def ratio(self) -> float:
        return median(self.our_rates) / median(self.their_rates)

    def row(self, limits: Limits) -> str:
        work = WORKLOADS[self.name]
        cells = [
            self.name,
            spread(self.their_rates),
            spread(self.our_rates),
            f"{self.ratio():.2f}",
            f"{limits.rate(work):,.0f}",
            f"{self.same_tokens} of {work.streams}",
            f"{self.resident_bytes / 1e6:,.0f}",
            ", ".join(f"{key}={getattr(self.settings, key)}" for key in choices(work)),
        ]
        return "| " + " | ".join(cells) + " |"


class Comparison:
    def __init__(self, options: argparse.Namespace, limits: Limits, scratch: Path) -> None:
        self._options = options
        self._scratch = scratch
        self._limits = limits
        for weights in TYPES:
            convert(options.model, weights, scratch / weights)
        os.sync()  # Otherwise, writing those files back would compete with the first workload.
        tokenizer = tokenizers.Tokenizer.from_file(str(options.model / "tokenizer.json"))
        self._text: list[int] = tokenizer.encode("\n".join(topics.values())).ids

    def run(self, name: str) -> Result:
        work = WORKLOADS[name]
        sequences = work.sequences(self._text)

        def start(settings: Settings) -> LlamaCpp:
            file = self._scratch / settings.weights
            return LlamaCpp(file, settings, self._options.threads, sequences)

        print(name, file=sys.stderr)
        settings, theirs = best_llama_cpp(start, work, sequences)
        with closing(theirs), closing(start_ours(self._options)) as ours:
            work.prepare(ours, sequences)
            work.rate(ours, sequences)
            their_rates, our_rates = [], []
            for _ in range(self._options.rounds):
                self._limits.sample()
                their_rates.append(work.rate(theirs, sequences))
                our_rates.append(work.rate(ours, sequences))
            shortfalls = theirs.shortfalls(ours.next_tokens)
            resident_bytes = ours.peak_resident_bytes()
        if not all(shortfall <= LOGIT_MARGIN for shortfall in shortfalls):
            raise SystemExit(f"{name}: the sides disagree on the next tokens, by {shortfalls}")
        return Result(name, settings, their_rates, our_rates, shortfalls.count(0), resident_bytes)


def main() -> None:
    options = parse_options(WORKLOADS)
    with tempfile.TemporaryDirectory() as scratch, closing(start_ours(options)) as probe:
        limits = Limits(read_config(options.model), probe)
        comparison = Comparison(options, limits, Path(scratch))
        results = [comparison.run(name) for name in options.workload or WORKLOADS]
    print(f"Rekindle: {probe.target}, {options.threads} threads")
    print(
        f"llama-cpp-python {llama_cpp.__version__}:", llama_cpp.llama_print_system_info().decode()
    )
    print(f"Limits: {limits.flops_per_s / 1e9:.0f} GFLOP/s, {limits.bytes_per_s / 1e9:.1f} GB/s")
    print(f"Tokens a second, as the median (and range) of {options.rounds} rounds:\n")
    print(
        "| Workload | llama.cpp | Rekindle | Ratio | Limit | Same next token"
        " | Our peak MB | llama.cpp's best settings |\n" + "|---" * 8 + "|"
    )
    for result in results:
        print(result.row(limits))


if __name__ == "__main__":
    main()
