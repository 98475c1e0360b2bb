"""Drives Rekindle's CPU backend, and parses the options of scripts/bench-cpu."""

import argparse
import json
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.micro.kernels.random_models import SHAPES, random_model
from tests.harness.processes import memory_bytes

Sequences = list[list[int]]

# Each of our kinds of weights, and llama.cpp's type that has as many bits for a weight.
WEIGHTS = {"16bit": "bf16", "fp8": "q8_0", "int4": "q4_0"}
# The values of model_type that --model may have. llama.cpp knows them by the same names.
FAMILIES = ("llama", "granite", "granitemoe")


@dataclass(frozen=True)
class Loaded:
    """What bench_kernels reports once it has loaded the model."""

    target: str
    parameters: int
    packed_bytes: int
    resident_bytes: int  # The growth of the process's resident memory while it loaded the weights.
    decode_bytes: int  # The weights that a step of one token reads.
    load_seconds: float
    is_packed: bool  # Some of the weights are.
    token_flops: int  # Of the products that every token needs.
    sample_flops: int  # Of those that only a sampled token needs.
    # For each layer of attention, its "window" (or 0), its "kv_bytes" for a token, and its "flops"
    # for a token and a key.
    attention: list[dict[str, int]]
    state_bytes: int
    state_flops: int  # For each token.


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
        self.top_tokens: list[int] = []  # Of each sequence in each step of the last compute().

    def _reply(self) -> dict[str, Any]:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"bench_kernels ended with status {self._process.wait()}")
        return json.loads(line)

    def ask(self, **request: Any) -> dict[str, Any]:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._reply()

    def compute(self, sequences: Sequences, begin: int, end: int, slice_tokens: int) -> float:
        """Computes tokens [begin, end) of all sequences, in slices, and returns the seconds.

        `begin` is 0, or the `end` of the last call that began at 0.
        """
        reply = self.ask(sequences=sequences, begin=begin, end=end, slice=slice_tokens)
        self.top_tokens = reply["top_tokens"]
        return reply["seconds"]

    def peak_resident_bytes(self) -> int:
        return memory_bytes(self._process.pid, "VmHWM")

    def close(self) -> None:
        self._process.communicate()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def check_convertible(folder: Path) -> None:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
    if config.get("model_type") not in FAMILIES or "quantization_config" in config:
        raise SystemExit(f"{folder}: the model must be unquantised, and of {', '.join(FAMILIES)}")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise SystemExit(f"{folder}: the model must have no RoPE scaling")


def parse_options(workloads: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-cpu")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--random", choices=list(SHAPES))
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--target")
    parser.add_argument("--workload", action="append", choices=list(workloads))
    parser.add_argument("--weights", action="append", choices=list(WEIGHTS))
    parser.add_argument("--text", action="append", type=Path)
    parser.add_argument("--tokens", type=positive, default=2048)
    options = parser.parse_args()
    if options.random == "gpt_oss":
        if set(options.weights or ()) - {"16bit"}:
            parser.error("gpt_oss runs only as it ships, with MXFP4 experts among 16bit weights")
        options.weights = ["16bit"]
    if options.random:
        options.model = random_model(options.random, options.model, options.cache)
    else:
        check_convertible(options.model)
    return options
