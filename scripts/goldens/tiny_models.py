"""Describes the tiny models that logits.py makes. A model's place in the list is its seed."""

from dataclasses import dataclass
from typing import Any

SHARED_CONFIG = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "vocab_size": 104,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


@dataclass(frozen=True)
class TinyModel:
    name: str
    dtype: str
    config: dict[str, Any]
    shard_size: str = "1GB"
    # If true, config.json gets the keys written here, in transformers 4's form, and not those that
    # the installed transformers would save.
    old_config: bool = False
    # If true, each layer's experts are saved as transformers 5 holds them, in two tensors.
    fused_experts: bool = False
    # If set, `config` is that of the text part of a multimodal model with this part for images.
    vision: dict[str, Any] | None = None
    # If true, it also has what Qwen's and NVIDIA's own checkpoints have and transformers does not
    # write: a layer that predicts further tokens, and a few vectors in F32.
    has_extras: bool = False


TWO_HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
# Each multiplier is far from its neutral value, and from the others and their inverses.
GRANITE = {
    "hidden_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "embedding_multiplier": 5.0,
    "attention_multiplier": 0.1875,
    "residual_multiplier": 0.7,
    "logits_scaling": 2.5,
}
GRANITE_HYBRID = GRANITE | {
    "model_type": "granitemoehybrid",
    "layer_types": ["attention", "attention"],
    "shared_intermediate_size": 64,
    "tie_word_embeddings": True,
}

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
# A window ends within a block. The epsilon is large enough to matter in every norm.
HYBRID = TWO_HEADS | {"intermediate_size": 32, "rms_norm_eps": 1e-3}
WINDOW = {"sliding_window": 70}
QWEN3_5 = HYBRID | {
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [3, 3, 2],
    },
}
GEMMA4 = (HYBRID | WINDOW) | {
    "model_type": "gemma4_text",
    "global_head_dim": 128,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
    "tie_word_embeddings": True,
}
NEMOTRON_H = TWO_HEADS | {
    "model_type": "nemotron_h",
    "intermediate_size": 32,
    "layer_norm_epsilon": 1e-3,
    "mamba_num_heads": 8,
    "mamba_head_dim": 16,
    "ssm_state_size": 64,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 64,
    "routed_scaling_factor": 2.5,
}

TINY_MODELS = [
    TinyModel(
        "llama2",
        "float16",
        {
            "model_type": "llama",
            "hidden_size": 128,
            "num_attention_heads": 2,
            "attention_bias": True,  # Only this gives the output projection a bias.
            "rope_scaling": None,
        },
        old_config=True,
    ),
    TinyModel(
        "llama3",
        "bfloat16",
        {
            "model_type": "llama",
            "num_attention_heads": 4,
            "num_key_value_heads": 1,
            "head_dim": 64,
            "tie_word_embeddings": True,
            "rope_theta": 500000.0,
            # With so short an original context, the frequencies that this scaling keeps, blends and
            # slows all affect the logits within 150 tokens.
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
        shard_size="100KB",
        old_config=True,
    ),
    TinyModel(
        "mistral",
        "float32",
        {
            "model_type": "mistral",
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "head_dim": 64,
            "rope_theta": 1000000.0,
            "sliding_window": 256,
        },
    ),
    TinyModel(
        "qwen2",
        "bfloat16",
        {
            "model_type": "qwen2",
            "num_attention_heads": 7,
            "num_key_value_heads": 1,
            "head_dim": 64,
            "tie_word_embeddings": True,
            "rope_theta": 1000000.0,
            "rms_norm_eps": 1e-6,
        },
    ),
    TinyModel(
        "qwen3",
        "bfloat16",
        {
            "model_type": "qwen3",
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 128,
            "rope_theta": 1000000.0,
            "rms_norm_eps": 1e-6,
        },
        shard_size="300KB",
    ),
    TinyModel(
        "qwen3_moe",
        "bfloat16",
        {
            **TWO_HEADS,
            "model_type": "qwen3_moe",
            "num_hidden_layers": 3,
            "mlp_only_layers": [1],
            "moe_intermediate_size": 32,
            "num_experts": 6,
            "num_experts_per_tok": 3,
            "norm_topk_prob": False,
        },
        old_config=True,
    ),
    TinyModel(
        "qwen3_moe_fused",
        "bfloat16",
        {
            **TWO_HEADS,
            "model_type": "qwen3_moe",
            "moe_intermediate_size": 32,
            "num_experts": 8,
            "num_experts_per_tok": 2,
            "norm_topk_prob": True,
        },
        fused_experts=True,
    ),
    TinyModel(
        "mixtral",
        "bfloat16",
        {**TWO_HEADS, "model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    ),
    TinyModel("granite", "bfloat16", {**GRANITE, "model_type": "granite", "intermediate_size": 64}),
    TinyModel(
        "granitemoe",
        "bfloat16",
        {
            **GRANITE,
            "model_type": "granitemoe",
            "intermediate_size": 32,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "tie_word_embeddings": True,
        },
        old_config=True,
    ),
    TinyModel(
        "granitemoehybrid",
        "bfloat16",
        {
            **GRANITE_HYBRID,
            "hidden_size": 64,
            "num_attention_heads": 1,
            "intermediate_size": 32,
            "num_local_experts": 5,
            "num_experts_per_tok": 2,
            "position_embedding_type": "nope",
        },
    ),
    TinyModel(
        "granitemoehybrid_dense",
        "bfloat16",
        {
            **GRANITE_HYBRID,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "position_embedding_type": "rope",
        },
        old_config=True,
    ),
    TinyModel(
        "yarn",
        "bfloat16",
        {
            **TWO_HEADS,
            "model_type": "qwen3",
            "max_position_embeddings": 1024,
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 4.0,
                "original_max_position_embeddings": 256,
            },
        },
        old_config=True,
    ),
    TinyModel(
        "yarn_mscale",
        "bfloat16",
        {
            **TWO_HEADS,
            "model_type": "llama",
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 8.0,
                "original_max_position_embeddings": 64,
                "mscale": 1.5,
                "mscale_all_dim": 0.5,
                "beta_fast": 6.0,
                "beta_slow": 0.5,
                "truncate": False,
            },
        },
    ),
    TinyModel(
        "linear_rope",
        "bfloat16",
        {**TWO_HEADS, "model_type": "llama", "rope_scaling": {"type": "linear", "factor": 4.0}},
        old_config=True,
    ),
    # Dynamic scaling begins beyond max_position_embeddings, so this shows that it has no effect.
    TinyModel(
        "dynamic_rope",
        "bfloat16",
        {
            **TWO_HEADS,
            "model_type": "llama",
            "rope_scaling": {"rope_type": "dynamic", "factor": 4.0},
        },
    ),
    TinyModel("mistral_window", "bfloat16", {**HYBRID, **WINDOW, "model_type": "mistral"}),
    TinyModel(
        "qwen3_5",
        "bfloat16",
        {
            **QWEN3_5,
            "model_type": "qwen3_5_text",
            "layer_types": [LINEAR, FULL],
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "tie_word_embeddings": True,
        },
        old_config=True,
        vision={
            "depth": 1,
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_heads": 1,
            "patch_size": 2,
            "out_hidden_size": 64,
            "num_position_embeddings": 4,
        },
        has_extras=True,
    ),
    TinyModel(
        "qwen3_5_moe",
        "bfloat16",
        {
            **QWEN3_5,
            "model_type": "qwen3_5_moe_text",
            "layer_types": [FULL, LINEAR],
            "attention_bias": True,
            "linear_conv_kernel_dim": 3,
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 32,
            "shared_expert_intermediate_size": 32,
        },
    ),
    TinyModel(
        "gpt_oss",
        "bfloat16",
        {
            **HYBRID,
            **WINDOW,
            "model_type": "gpt_oss",
            "intermediate_size": 64,  # As in the real model, a shape does not show a transposition.
            "num_local_experts": 3,
            "num_experts_per_tok": 2,
            "swiglu_limit": 1.25,
            "max_position_embeddings": 131072,
        },
    ),
    TinyModel(
        "gemma4",
        "bfloat16",
        {
            **GEMMA4,
            "num_hidden_layers": 3,
            "layer_types": [SLIDING, SLIDING, FULL],
            "num_key_value_heads": 2,
            "num_global_key_value_heads": 1,
            "attention_k_eq_v": True,
        },
        old_config=True,
        vision={
            "num_hidden_layers": 1,
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
            "head_dim": 8,
            "patch_size": 2,
            "position_embedding_size": 4,
        },
    ),
    TinyModel(
        "gemma4_moe",
        "bfloat16",
        {
            **GEMMA4,
            "layer_types": [SLIDING, FULL],
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
        },
    ),
    TinyModel(
        "nemotron_h",
        "bfloat16",
        {
            **NEMOTRON_H,
            "num_hidden_layers": 4,
            "hybrid_override_pattern": "M*E-",
            "mamba_head_dim": 32,
            "n_groups": 2,
            "time_step_limit": [0.0, float("inf")],
        },
        old_config=True,
        has_extras=True,
    ),
    TinyModel(
        "nemotron_h_latent",
        "bfloat16",
        {
            **NEMOTRON_H,
            "num_hidden_layers": 3,
            "layers_block_type": [FULL, "moe", LINEAR],
            "n_groups": 1,
            "moe_latent_size": 32,
            "norm_topk_prob": False,
            "time_step_limit": [0.6, 1.0],
            "use_bias": True,
        },
        fused_experts=True,
    ),
]
