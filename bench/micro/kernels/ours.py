"""Drives Rekindle's CPU backend, and parses the options of scripts/bench-cpu."""

import argparse
import json
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.harness.processes import memory_bytes

Sequences = list[list[int]]

# Each of our kinds of weights, and llama.cpp's type that has as many bits for a weight.
WEIGHTS = {"16bit": "bf16", "fp8": "q8_0", "int4": "q4_0"}


@dataclass(frozen=True)
class Loaded:
    """What bench_kernels reports once it has loaded the model."""

    target: str
    parameters: int
    packed_bytes: int
    resident_bytes: int  # The growth of the process's resident memory while it loaded the weights.
    decode_bytes: int  # The weights that a step of one token reads.
    load_seconds: float


class Rekindle:
    """The program bench_kernels, which sleeps between requests."""

    def __init__(self, options: argparse.Namespace, weights: str) -> None:
        command = [str(options.program), str(options.model), weights, str(options.threads)]
        command += [options.target] if options.target else []
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.weights = weights
        self.loaded = Loaded(**self._reply())
        self.next_tokens: list[int] = []

    def _reply(self) -> dict[str, Any]:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"bench_kernels ended with status {self._process.wait()}")
        return json.loads(line)

    def ask(self, **request: Any) -> dict[str, Any]:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._reply()

    def compute(self, sequences: Sequences, begin: int, end: int, slice_tokens: int) -> float:
        """Computes tokens [begin, end) of all sequences, in slices, and returns the seconds."""
        reply = self.ask(sequences=sequences, begin=begin, end=end, slice=slice_tokens)
        self.next_tokens = reply["next"]
        return reply["seconds"]

    def peak_resident_bytes(self) -> int:
        return memory_bytes(self._process.pid, "VmHWM")

    def close(self) -> None:
        self._process.communicate()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options(workloads: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-cpu")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--target")
    parser.add_argument("--workload", action="append", choices=list(workloads))
    parser.add_argument("--weights", action="append", choices=list(WEIGHTS))
    parser.add_argument("--text", action="append", type=Path)
    parser.add_argument("--tokens", type=positive, default=2048)
    return parser.parse_args()
