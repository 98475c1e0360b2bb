"""The part of scripts/check-gpu that serves the families with windows or recurrent states."""

import statistics
from pathlib import Path
from typing import Any

from bench.studies.serve.require import require
from tests.harness.completions import random_prompt
from tests.harness.family_checkpoints import FAMILIES, write_family_checkpoint
from tests.harness.processes import MODEL, NO_REQUEST_LOG, Process, Server

BLOCK = 64
VOCAB = 100
# The median error of a log-probability may be this share of their spread among the top tokens. A
# median leaves out the few tokens that rounding sends to other experts.
ALLOWED_SHARE = 0.05
_DELTA_HEADS = {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
_GEMMA_HEADS = {"head_dim": 256, "global_head_dim": 512}
# These sizes of heads are the real models', so that the kernels are theirs too.
REAL_HEADS: dict[str, dict[str, Any]] = {
    "mistral": {"head_dim": 128},
    "qwen3_5": _DELTA_HEADS,
    "qwen3_5_moe": _DELTA_HEADS,
    "gemma4": _GEMMA_HEADS,
    "gemma4_moe": _GEMMA_HEADS,
    "nemotron_h": {"head_dim": 128, "ssm_state_size": 128},
}

Scores = list[dict[str, float]]


def answer(server: Process, prompt: list[int]) -> tuple[list[str], Scores, int]:
    """Returns a greedy answer's tokens, the top tokens at each, and the cached prompt tokens."""
    body = {"model": MODEL, "prompt": prompt, "max_tokens": 8, "temperature": 0, "logprobs": 5}
    reply = server.post("/v1/completions", body | {"ignore_eos": True})
    scores = reply["choices"][0]["logprobs"]
    return scores["tokens"], scores["top_logprobs"], reply["usage"]["prompt_cache_hit_tokens"]


def error_share(cpu: Process, gpu: Process, prompts: list[list[int]]) -> float:
    errors: list[float] = []
    spreads: list[float] = []
    for prompt in prompts:
        tokens, wanted, _ = answer(cpu, prompt)
        drawn, got, _ = answer(gpu, prompt)
        for token, other, ours, theirs in zip(tokens, drawn, wanted, got, strict=True):
            errors += [
                abs(p - theirs.get(top, min(theirs.values()) - 1)) for top, p in ours.items()
            ]
            spreads.append(max(ours.values()) - min(ours.values()))
            if token != other:
                break
    return statistics.median(errors) / statistics.median(spreads)


def check_family(family: str, folder: Path, kv_type: str, blocks: int) -> None:
    """Compares a GPU with the CPU, which the tests compare with transformers, and a hit from disk
    with one from the device."""
    write_family_checkpoint(folder, family, **REAL_HEADS.get(family, {}))
    lengths = [1, BLOCK - 1, BLOCK + 1, 2 * BLOCK + 7, blocks * BLOCK + 17]
    prompts = [[token % VOCAB for token in random_prompt(length, length)] for length in lengths]
    flags = [f"--kv-type={kv_type}", "--device-cache=256Mi", "--host-cache=256Mi", NO_REQUEST_LOG]
    on_gpu = [*flags, "--device=cuda", "--engines=1", f"--nvme-dir={folder}/kv", "--slo-ttft=1h"]
    with Server(folder, folder, *on_gpu) as gpu:
        with Server(folder, folder, *flags, "--device=cpu", "--nvme-cache=0") as cpu:
            share = error_share(cpu, gpu, prompts)
        from_device = answer(gpu, prompts[-1])
    print(f"{family}, with {kv_type} KV: the median error is {share:.2%} of the top five's spread")
    require(share <= ALLOWED_SHARE, f"{family}: the GPU's answers differ from the CPU's")
    require(from_device[2] == blocks * BLOCK, f"{family}: {from_device[2]} tokens were cached")
    with Server(folder, folder, *on_gpu) as gpu:
        require(answer(gpu, prompts[-1]) == from_device, f"{family}: an answer from disk differs")


def check_families(folder: Path, kv_types: list[str], blocks: int) -> None:
    for family in FAMILIES:
        for kv_type in kv_types:
            check_family(family, folder / f"{family}-{kv_type}", kv_type, blocks)
