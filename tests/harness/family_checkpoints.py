"""Writes servable checkpoints, with random weights, of the families with windows or states.

They are laid out as the published ones are, and load in transformers too.
"""

import json
import math
import random
import shutil
import statistics
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tests.harness.family_shapes import Config, tensor_shapes
from tests.harness.models import plain_tokenizer

_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"
_COMMON: Config = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "vocab_size": 100,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}
_QWEN3_5: Config = {
    "layer_types": [_LINEAR, _FULL, _LINEAR, _FULL],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "linear_conv_kernel_dim": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
    },
}
_GEMMA4: Config = {
    "model_type": "gemma4",
    "layer_types": [_SLIDING, _SLIDING, _SLIDING, _FULL],
    "sliding_window": 100,
    "num_key_value_heads": 2,
    "global_head_dim": 128,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 30.0,
    "tie_word_embeddings": True,
}
_EXPERTS: Config = {"num_experts": 4, "moe_intermediate_size": 32}

# The text model's settings for a tiny model of each kind. Every one of them runs on CUDA too.
FAMILIES: dict[str, Config] = {
    "mistral": {"model_type": "mistral", "num_hidden_layers": 2, "sliding_window": 128},
    "qwen3_5": {"model_type": "qwen3_5", **_QWEN3_5},
    "qwen3_5_moe": {
        "model_type": "qwen3_5_moe",
        **_QWEN3_5,
        **_EXPERTS,
        "num_experts_per_tok": 2,
        "shared_expert_intermediate_size": 32,
    },
    "gpt_oss": {
        "model_type": "gpt_oss",
        "layer_types": [_SLIDING, _FULL, _SLIDING, _FULL],
        "sliding_window": 128,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 2,
            "original_max_position_embeddings": 4096,
        },
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "quantization_config": {"quant_method": "mxfp4"},
    },
    "gemma4": _GEMMA4,
    "gemma4_moe": {**_GEMMA4, **_EXPERTS, "enable_moe_block": True, "top_k_experts": 2},
    "nemotron_h": {
        "model_type": "nemotron_h",
        "hybrid_override_pattern": "ME*M-*E",
        "mamba_num_heads": 8,
        "mamba_head_dim": 32,
        "n_groups": 2,
        "ssm_state_size": 64,
        "conv_kernel": 4,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "moe_shared_expert_intermediate_size": 64,
        "routed_scaling_factor": 2.5,
    },
}

# These are the printable ASCII characters and the newline, as a byte-level tokenizer spells them.
_CHARACTERS = [*map(chr, range(33, 127)), "\u0120", "\u010a"]
_CONTROL_TOKENS = ["<|start|>", "<|end|>"]
_TEMPLATE = (
    "{% for message in messages %}"
    "<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_CHUNK_ELEMENTS = 1 << 22


def family_config(family: str, **settings: Any) -> Config:
    """Returns the config.json of FAMILIES[family], with `settings` in place of the tiny ones.

    A setting of None is left out. The number of layers follows from their types.
    """
    merged = _COMMON | FAMILIES[family] | settings
    text = {key: value for key, value in merged.items() if value is not None}
    if types := text.get("layer_types", text.get("hybrid_override_pattern")):
        text["num_hidden_layers"] = len(types)
    kind = text["model_type"]
    if not kind.startswith(("qwen3_5", "gemma4")):
        return text
    return {
        "model_type": kind,
        "tie_word_embeddings": text["tie_word_embeddings"],
        "text_config": text | {"model_type": f"{kind}_text"},
    }


def _quantile(kind: str, name: str, shape: list[int]) -> Callable[[float], float]:
    """Returns the inverse of the distribution function of a tensor's elements."""

    def between(low: float, high: float) -> Callable[[float], float]:
        return lambda part: low + part * (high - low)

    # Most heads of a recurrent layer remember for hundreds of tokens, so a wrong state shows.
    if name.endswith("A_log"):
        return between(-6, -3)
    if "bias" in name:
        return between(-0.2, 0.2)
    # With scales of one sign in the last norm, a tied table would repeat its input for ever.
    if len(shape) == 1 and ".layers." not in name:
        return between(-3, 1) if kind.startswith("qwen3_5") else between(-2, 2)
    if name.endswith("router.proj.weight"):
        return statistics.NormalDist().inv_cdf  # Gemma divides its router's input instead.
    if len(shape) > 1:
        is_transposed = kind == "gpt_oss" and len(shape) == 3
        return statistics.NormalDist(0, shape[-2 if is_transposed else -1] ** -0.5).inv_cdf
    if kind.startswith("qwen3_5") and "linear_attn" not in name:
        return between(-0.5, 0.5)  # These norms add one to their scales.
    if kind == "gemma4" and name.endswith("q_norm.weight"):
        return between(shape[0] ** -0.5, 2 * shape[0] ** -0.5)  # Gemma does not scale its scores.
    return between(0.5, 1.5)


def _is_packed(name: str) -> bool:
    return name.endswith(("_blocks", "_scales"))


def _content(kind: str, name: str, shape: list[int], count: int, seed: int) -> Iterator[bytes]:
    """Yields the first `count` elements of a tensor. Looking up random bytes makes this fast."""
    if name.endswith("_scales"):
        # The codes of MXFP4 have a deviation of about 3.
        yield bytes([127 - round(math.log2(3 * math.sqrt(32 * shape[-1])))]) * count
        return
    quantile = _quantile(kind, name, shape)
    floats = struct.pack("<256f", *(quantile((code + 0.5) / 256) for code in range(256)))
    draw = random.Random(f"{seed} {name}")
    for done in range(0, count, _CHUNK_ELEMENTS):
        codes = draw.randbytes(min(_CHUNK_ELEMENTS, count - done))
        if _is_packed(name):
            yield codes
            continue
        bf16 = bytearray(2 * len(codes))
        bf16[0::2], bf16[1::2] = codes.translate(floats[2::4]), codes.translate(floats[3::4])
        yield bytes(bf16)


def _write_weights(file: Path, config: Config, spoken_tokens: int, seed: int) -> None:
    shapes = tensor_shapes(config)
    header, end = {}, 0
    for name, shape in shapes.items():
        dtype, element_bytes = ("U8", 1) if _is_packed(name) else ("BF16", 2)
        start, end = end, end + element_bytes * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    logits = list(shapes)[-1]
    with file.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        for name, shape in shapes.items():
            count = spoken_tokens * shape[1] if name == logits else math.prod(shape)
            out.writelines(_content(config["model_type"], name, shape, count, seed))
        out.truncate(8 + len(text) + end)  # The other tokens' rows are zeros.


def _write_tokenizer(folder: Path) -> None:
    tokenizer = json.loads(plain_tokenizer(_CHARACTERS))
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer["added_tokens"] = [
        {"id": number, "content": token, "special": True, **flags}
        for number, token in enumerate(_CONTROL_TOKENS, len(_CHARACTERS))
    ]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"eos_token": _CONTROL_TOKENS[-1], "chat_template": _TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_family_checkpoint(
    folder: Path, family: str, tokenizer_from: Path | None = None, seed: int = 0, **settings: Any
) -> Path:
    """Writes a BF16 model with family_config(family, **settings), and returns `folder`.

    The same arguments give the same bytes. Without `tokenizer_from`, a token is one ASCII
    character, and a greedy answer has no other tokens. It then never ends early, and comes back as
    the same tokens in the next turn's prompt.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if tokenizer_from:
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(tokenizer_from / name, folder / name)
        source = json.loads((tokenizer_from / "config.json").read_bytes())
        settings = {key: source[key] for key in ("vocab_size", "eos_token_id")} | settings
    else:
        _write_tokenizer(folder)
        settings = {"eos_token_id": len(_CHARACTERS) + len(_CONTROL_TOKENS) - 1} | settings
    config = family_config(family, **settings)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    spoken_tokens = settings["vocab_size"] if tokenizer_from else len(_CHARACTERS)
    _write_weights(folder / "model.safetensors", config, spoken_tokens, seed)
    return folder
