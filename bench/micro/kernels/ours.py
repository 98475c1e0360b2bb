"""Drives Rekindle's CPU backend, and parses the options of scripts/bench-cpu."""

import argparse
import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tests.harness.processes import memory_bytes

Sequences = list[list[int]]


class Rekindle:
    """The program bench_kernels, which sleeps between requests."""

    def __init__(self, program: Path, model: Path, threads: int, target: str | None) -> None:
        command = [str(program), str(model), str(threads), *([target] if target else [])]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.target: str = self._reply()["target"]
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


def start_ours(options: argparse.Namespace) -> Rekindle:
    return Rekindle(options.program, options.model, options.threads, options.target)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options(workloads: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-cpu")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--target")
    parser.add_argument("--workload", action="append", choices=list(workloads))
    return parser.parse_args()
