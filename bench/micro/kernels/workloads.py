"""What scripts/bench-cpu times, and how fast this machine could possibly do it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from bench.micro.kernels.ours import Rekindle, Sequences

# This pause lets one side's threads stop spinning before the other side's start.
PAUSE_SECONDS = 0.05
# The values of model_type that can be converted. llama.cpp knows them by the same names.
FAMILIES = ("llama", "granite", "granitemoe")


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

    def __init__(self, config: dict[str, Any], ours: Rekindle, probe: Rekindle) -> None:
        hidden, layers = config["hidden_size"], config["num_hidden_layers"]
        queries = config["num_attention_heads"] * config["head_dim"]
        keys = config["num_key_value_heads"] * config["head_dim"]
        mlp_width = config["intermediate_size"] * config.get("num_experts_per_tok", 1)
        layer = hidden * (2 * queries + 2 * keys + 3 * mlp_width)
        # The body is the weights that every token needs: all layers but the last, and the last
        # one's key and value projections. The head is the rest, which only sampled tokens need.
        self._body = (layers - 1) * layer + hidden * 2 * keys
        self._head = layers * layer - self._body + hidden * config["vocab_size"]
        self._attention_flops = 4 * (layers - 1) * queries  # This is per token and key.
        self._kv_bytes = 4 * layers * keys
        self._weights_bytes = ours.loaded.decode_bytes
        self._packed = ours.weights != "16bit"
        self._probe = probe
        self.flops_per_s = 0.0
        self.bytes_per_s = 0.0

    def sample(self) -> None:
        """Measures the machine again, and keeps the best that it has shown."""
        time.sleep(PAUSE_SECONDS)
        # It reads as many bytes as the weights have, so the CPU's caches help as they do a decode.
        sample = self._probe.ask(read_bytes=self._weights_bytes)
        self.flops_per_s = max(self.flops_per_s, sample["flops_per_s"])
        self.bytes_per_s = max(self.bytes_per_s, sample["bytes_per_s"])

    def rate(self, work: Workload) -> float | None:
        """Returns None for packed weights in a batch: FP32's rate does not bound their kernels."""
        tokens = work.streams * work.slice_tokens
        if self._packed and tokens > 1:
            return None
        keys = work.context + work.tokens / 2
        flops = tokens * (2 * self._body + keys * self._attention_flops)
        flops += work.streams * 2 * self._head
        moved = self._weights_bytes + work.streams * keys * self._kv_bytes
        return tokens / max(
            0 if self._packed else flops / self.flops_per_s, moved / self.bytes_per_s
        )


def read_config(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
    if config.get("model_type") not in FAMILIES or "quantization_config" in config:
        raise SystemExit(f"{folder}: the model must be unquantised, and of {', '.join(FAMILIES)}")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise SystemExit(f"{folder}: the model must have no RoPE scaling")
    config.setdefault("rope_theta", rope.get("rope_theta", 10000.0))
    config.setdefault("num_key_value_heads", config["num_attention_heads"])
    config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
    return config
