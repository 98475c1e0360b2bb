"""Writes checkpoints with random weights, and scores a server's answers with transformers."""

import contextlib
import gc
import itertools
import json
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from tests.harness.models import plain_tokenizer
from tests.harness.packed_checkpoint import PACKINGS, round_inputs_to_fp8

SMALL = {
    "num_hidden_layers": 3,
    "hidden_size": 256,
    "intermediate_size": 520,
    "vocab_size": 32_003,
    "max_position_embeddings": 8192,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def heads(query: int, kv: int, size: int) -> dict[str, int]:
    return {"num_attention_heads": query, "num_key_value_heads": kv, "head_dim": size}


# The widths of packed matrices are multiples of their groups.
PACKABLE = SMALL | {"intermediate_size": 640}
# In these settings, "packing" names an entry of PACKINGS. The rest goes into config.json.
EXPERT_AND_PACKED_MODELS: dict[str, dict[str, Any]] = {
    "qwen3-moe": {
        "model_type": "qwen3_moe",
        **SMALL,
        **heads(4, 2, 128),
        "num_experts": 32,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 96,
        "norm_topk_prob": True,
    },
    "mixtral-int4": {
        "model_type": "mixtral",
        **PACKABLE,
        **heads(4, 2, 64),
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "packing": "int4",
    },
    "qwen3-fp8": {"model_type": "qwen3", **PACKABLE, **heads(4, 2, 128), "packing": "fp8"},
}
SMALL_MODELS: dict[str, dict[str, Any]] = {
    **EXPERT_AND_PACKED_MODELS,
    "llama2": {"model_type": "llama", **SMALL, **heads(4, 4, 64), "attention_bias": True},
    "llama3": {
        "model_type": "llama",
        **SMALL,
        **heads(8, 2, 128),
        "rope_parameters": LLAMA3_ROPE | {"original_max_position_embeddings": 256},
    },
    "mistral": {"model_type": "mistral", **SMALL, **heads(6, 2, 128), "sliding_window": None},
    "qwen2": {"model_type": "qwen2", **SMALL, **heads(14, 2, 64), "tie_word_embeddings": True},
    "qwen3": {"model_type": "qwen3", **SMALL, **heads(4, 2, 128)},
}
LLAMA_8B: dict[str, Any] = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "vocab_size": 128_256,
    "max_position_embeddings": 131_072,
    **heads(32, 8, 128),
    "rope_parameters": LLAMA3_ROPE,
}


@dataclass
class Scored:
    """An answer, with the log-probabilities that the server gave at each of its tokens."""

    prompt: list[int]
    tokens: list[int]
    logprobs: list[dict[int, float]]


class RandomCheckpoint:
    """Writes a model into `folder`. The text of each token is its id.

    `sharpness` scales the queries. At 1 attention is so even that a wrong key hardly shows; well
    above it, a deep model magnifies every rounding.
    """

    def __init__(self, folder: Path, settings: dict[str, Any], sharpness: float) -> None:
        self.folder = folder
        self.settings = settings
        torch.manual_seed(0)
        self.has_experts = "num_experts_per_tok" in settings
        self.packing = settings.get("packing")
        config = transformers.AutoConfig.for_model(
            **{key: value for key, value in settings.items() if key != "packing"}
        )
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        self.model.eval().requires_grad_(False)
        for name, tensor in self.model.named_parameters():
            if tensor.dim() >= 2:
                tensor.normal_(std=tensor.shape[-1] ** -0.5)
            elif name.endswith("bias"):
                tensor.normal_(std=0.1)
            else:
                tensor.uniform_(0.5, 1.5)
            if name.endswith(("q_proj.weight", "q_norm.weight")):
                tensor *= sharpness
        if self.packing:
            PACKINGS[self.packing].round_weights(self.model)
        transformers.logging.disable_progress_bar()
        self.model.save_pretrained(folder, max_shard_size="4GB")
        if self.packing:
            PACKINGS[self.packing].pack_checkpoint(folder)
        tokens = map(str, range(settings["vocab_size"]))
        (folder / "tokenizer.json").write_text(plain_tokenizer(tokens))

    def block_bytes(self, kv_type: str) -> int:
        size: int = self.settings["head_dim"]
        pages: int = 2 * self.settings["num_hidden_layers"] * self.settings["num_key_value_heads"]
        return 64 * pages * (size + 2 if kv_type == "8bit" else 2 * size)

    def use_text_tokens(self) -> None:
        """Replaces the tokenizer with one that can spell JSON, and has an end token."""
        # A byte-level tokenizer spells the 68 bytes that are not printable as U+0100 and on.
        every_byte = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
        letters = string.ascii_letters + string.digits + '{}[]",:'
        words = ("".join(word) for n in (2, 3) for word in itertools.product(letters, repeat=n))
        end = self.settings["vocab_size"] - 1
        tokens = itertools.islice(itertools.chain(every_byte, words), end)
        tokenizer = json.loads(plain_tokenizer(tokens))
        tokenizer["added_tokens"] = [{"id": end, "content": "</s>", "special": True}]
        (self.folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        (self.folder / "generation_config.json").write_text(json.dumps({"eos_token_id": end}))

    def _logprobs(self, answer: Scored) -> Any:
        # The model is fed the server's tokens, so that a near tie cannot make the two diverge.
        tokens = torch.tensor([answer.prompt + answer.tokens[:-1]], device=self.model.device)
        logits = self.model(tokens, logits_to_keep=len(answer.tokens), use_cache=False).logits[0]
        rows = [row for row, given in enumerate(answer.logprobs) for _ in given]
        columns = [token for given in answer.logprobs for token in given]
        return logits.float().log_softmax(-1)[rows, columns].cpu()

    def worst_errors(self, runs: dict[str, list[Scored]]) -> dict[str, tuple[float, float]]:
        """Returns each run's largest error in a log-probability, and transformers' own in BF16.

        Both are against transformers in FP32. With FP8 weights, transformers' own error includes
        rounding the inputs of their products to FP8, as a GPU does. With experts, the largest tenth
        of the errors is left out, because any rounding makes a few tokens choose other experts.
        This frees the model, so call it only once.
        """

        def replay() -> dict[str, Any]:
            return {name: torch.cat([self._logprobs(a) for a in runs[name]]) for name in runs}

        with round_inputs_to_fp8(self.model) if self.packing == "fp8" else contextlib.nullcontext():
            rounded = replay()
        self.model.float()
        exact = replay()
        del self.model
        gc.collect()
        torch.cuda.empty_cache()
        errors = {}
        part = 0.9 if self.has_experts else 1.0
        for name, answers in runs.items():
            served = [p for answer in answers for given in answer.logprobs for p in given.values()]
            ours, theirs = torch.tensor(served) - exact[name], rounded[name] - exact[name]
            errors[name] = ours.abs().quantile(part).item(), theirs.abs().quantile(part).item()
        return errors
