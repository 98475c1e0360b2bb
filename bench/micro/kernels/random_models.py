"""Models of the families with windows or states, with real widths and random weights."""

import hashlib
import sys
from pathlib import Path
from typing import Any

from tests.harness import family_checkpoints

_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"
_QWEN3_5: dict[str, Any] = {
    "head_dim": 256,
    "num_key_value_heads": 2,
    "linear_num_key_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
    },
}
_GEMMA4: dict[str, Any] = {
    "head_dim": 256,
    "global_head_dim": 512,
    "sliding_window": 1024,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {
        _FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
        _SLIDING: {"rope_type": "default", "rope_theta": 1e4},
    },
}

# All but the first have fewer layers and experts than the real model, so that they take 1 to 3 GB.
# They also take the vocabulary of the tokenizer, or the logits would dwarf their few layers.
SHAPES: dict[str, dict[str, Any]] = {
    # Qwen3.5-0.8B.
    "qwen3_5": {
        **_QWEN3_5,
        "layer_types": [_LINEAR, _LINEAR, _LINEAR, _FULL] * 6,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "linear_num_value_heads": 16,
        "vocab_size": 248320,
        "tie_word_embeddings": True,
    },
    # Qwen3.5-35B-A3B.
    "qwen3_5_moe": {
        **_QWEN3_5,
        "layer_types": [_LINEAR, _LINEAR, _LINEAR, _FULL],
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "linear_num_value_heads": 32,
        "num_experts": 64,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
    # gpt-oss-20b, whose experts are in MXFP4.
    "gpt_oss": {
        "layer_types": [_SLIDING, _FULL] * 2,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "num_local_experts": 16,
        "num_experts_per_tok": 4,
        "rms_norm_eps": 1e-5,
        "rope_theta": 150000,
        "max_position_embeddings": 131072,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 32,
            "original_max_position_embeddings": 4096,
        },
    },
    # Gemma 4 31B.
    "gemma4": {
        **_GEMMA4,
        "layer_types": [_SLIDING, _FULL],
        "hidden_size": 5376,
        "intermediate_size": 21504,
        "num_attention_heads": 32,
        "num_key_value_heads": 16,
        "num_global_key_value_heads": 4,
    },
    # Gemma 4 26B-A4B.
    "gemma4_moe": {
        **_GEMMA4,
        "layer_types": [_SLIDING, _SLIDING, _SLIDING, _FULL],
        "hidden_size": 2816,
        "intermediate_size": 2112,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "num_global_key_value_heads": 2,
        "num_experts": 32,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
    },
    # Nemotron 3.5 Lightning 30B-A3B.
    "nemotron_h": {
        "hybrid_override_pattern": "MEMEM*E",
        "hidden_size": 2688,
        "num_attention_heads": 32,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "mamba_num_heads": 64,
        "n_groups": 8,
        "ssm_state_size": 128,
        "n_routed_experts": 32,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 1856,
        "moe_shared_expert_intermediate_size": 3712,
        "layer_norm_epsilon": 1e-5,
    },
}


def random_model(family: str, tokenizer_from: Path, cache: Path) -> Path:
    """Returns the folder of a family's model, which is written unless an earlier run has."""
    writer = Path(family_checkpoints.__file__).read_text()
    key = repr((SHAPES[family], tokenizer_from.resolve(), writer))
    folder = cache / f"{family}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if not folder.exists():
        print(f"Writing {folder}", file=sys.stderr)
        partial = folder.with_suffix(".partial")
        family_checkpoints.write_family_checkpoint(
            partial, family, tokenizer_from, **SHAPES[family]
        )
        partial.rename(folder)
    return folder
