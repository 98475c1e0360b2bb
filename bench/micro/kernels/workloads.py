"""What scripts/bench-cpu times, and how fast this machine could possibly do it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

from bench.micro.kernels.ours import Rekindle, Sequences

# This pause lets one side's threads stop spinning before the other side's start.
PAUSE_SECONDS = 0.05


class Side(Protocol):
    def compute(self, sequences: Sequences, begin: int, end: int, slice_tokens: int) -> float: ...


@dataclass(frozen=True)
class Workload:
    streams: int
    context: int  # This many tokens of each stream are computed before the clock starts.
    tokens: int  # This many more of each stream are timed.
    slice_tokens: int

    def sequences(self, text: list[int]) -> Sequences:
        length = self.context + self.tokens
        return [text[i * length : (i + 1) * length] for i in range(self.streams)]

    def prepare(self, side: Side, sequences: Sequences) -> None:
        if self.context:
            # llama.cpp's unified cache is at its fastest with each stream's tokens together.
            whole = not isinstance(side, Rekindle)
            side.compute(sequences, 0, self.context, self.context // (1 if whole else self.streams))

    def rate(self, side: Side, sequences: Sequences) -> float:
        time.sleep(PAUSE_SECONDS)
        end = self.context + self.tokens
        seconds = side.compute(sequences, self.context, end, self.slice_tokens)
        return self.streams * self.tokens / seconds


WORKLOADS = {
    "prefill-512": Workload(streams=1, context=0, tokens=512, slice_tokens=512),
    "prefill-2048": Workload(streams=1, context=0, tokens=2048, slice_tokens=2048),
    "decode": Workload(streams=1, context=512, tokens=32, slice_tokens=1),
    "decode-16": Workload(streams=16, context=512, tokens=16, slice_tokens=1),
}


class Limits:
    """The most tokens a second that the machine's arithmetic and memory allow for one model."""

    def __init__(self, ours: Rekindle, probe: Rekindle) -> None:
        self._model = ours.loaded
        self._probe = probe
        self.flops_per_s = 0.0
        self.bytes_per_s = 0.0

    def sample(self) -> None:
        """Measures the machine again, and keeps the best that it has shown."""
        time.sleep(PAUSE_SECONDS)
        # It reads as many bytes as the weights have, so the CPU's caches help as they do a decode.
        sample = self._probe.ask(read_bytes=self._model.decode_bytes)
        self.flops_per_s = max(self.flops_per_s, sample["flops_per_s"])
        self.bytes_per_s = max(self.bytes_per_s, sample["bytes_per_s"])

    def rate(self, work: Workload) -> float | None:
        """Returns None for packed weights in a batch: FP32's rate does not bound their kernels."""
        model, tokens = self._model, work.streams * work.slice_tokens
        if model.is_packed and tokens > 1:
            return None
        flops = float(tokens * (model.token_flops + model.state_flops))
        flops += work.streams * model.sample_flops
        moved = float(model.decode_bytes + work.streams * model.state_bytes)
        seen = range(work.context + 1, work.context + work.tokens + 1)
        for layer in model.attention:
            keys = fmean(min(count, layer["window"] or count) for count in seen)
            flops += tokens * keys * layer["flops"]
            moved += work.streams * keys * layer["kv_bytes"]
        return tokens / max(
            0 if model.is_packed else flops / self.flops_per_s, moved / self.bytes_per_s
        )


def read_config(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
    config = config.get("text_config", config)
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    config.setdefault("rope_theta", rope.get("rope_theta", 10000.0))
    config.setdefault("num_key_value_heads", config["num_attention_heads"])
    config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
    return config
