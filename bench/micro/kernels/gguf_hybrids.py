"""Says how llama.cpp names and arranges the models of random_models.py."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

Config = dict[str, Any]
Tensors = dict[str, Any]  # Arrays by name: F32, or bytes for MXFP4.


@dataclass(frozen=True)
class Family:
    # Returns llama.cpp's name for the architecture, and the settings that stand under that name.
    describe: Callable[[Config], tuple[str, Config]]
    # Changes one layer's tensors in place, or those outside the layers. Their names are relative.
    arrange: Callable[[Config, Tensors], None]
    modules: dict[str, str]  # llama.cpp's name for each module or tensor that keeps its own.


_MODULES = {
    "embed_tokens": "token_embd",
    "lm_head": "output",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"},
    "self_attn.o_proj": "attn_output",
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def _common_settings(config: Config) -> Config:
    return {
        "vocab_size": config["vocab_size"],
        "context_length": config["max_position_embeddings"],
        "block_count": config["num_hidden_layers"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config["head_dim"],
        "attention.value_length": config["head_dim"],
    }


def _describe_qwen(config: Config) -> tuple[str, Config]:
    rope = config["rope_parameters"]
    settings = _common_settings(config) | {
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.recurrent_layers": [kind != "full_attention" for kind in config["layer_types"]],
        "rope.freq_base": rope["rope_theta"],
        "rope.dimension_count": int(config["head_dim"] * rope["partial_rotary_factor"]),
        "rope.dimension_sections": [*rope["mrope_section"], 0],
        "ssm.conv_kernel": config["linear_conv_kernel_dim"],
        "ssm.state_size": config["linear_key_head_dim"],
        "ssm.group_count": config["linear_num_key_heads"],
        "ssm.time_step_rank": config["linear_num_value_heads"],
        "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
    }
    if "num_experts" not in config:
        return "qwen35", settings
    return "qwen35moe", settings | {
        "expert_count": config["num_experts"],
        "expert_used_count": config["num_experts_per_tok"],
        "expert_feed_forward_length": config["moe_intermediate_size"],
        "expert_shared_feed_forward_length": config["shared_expert_intermediate_size"],
    }


def _arrange_qwen(config: Config, tensors: Tensors) -> None:
    for name in tensors:
        if name.endswith("norm.weight") and not name.startswith("linear_attn"):
            tensors[name] = tensors[name] + 1
    if "mlp.shared_expert_gate.weight" in tensors:
        tensors["ffn_gate_inp_shexp.weight"] = tensors.pop("mlp.shared_expert_gate.weight")[0]
    if "linear_attn.A_log" not in tensors:
        return
    # In llama.cpp, value head h uses key head h % key_heads.
    key_heads, size = config["linear_num_key_heads"], config["linear_value_head_dim"]
    heads = np.arange(config["linear_num_value_heads"]).reshape(key_heads, -1).T.ravel()
    values = (heads[:, None] * size + np.arange(size)).ravel()
    first_value = 2 * key_heads * config["linear_key_head_dim"]
    channels = np.concatenate([np.arange(first_value), first_value + values])

    def take(name: str, order: Any, axis: int = 0) -> Any:
        return tensors.pop(f"linear_attn.{name}").take(order, axis)

    tensors["ssm_a"] = -np.exp(take("A_log", heads))
    tensors["ssm_dt.bias"] = take("dt_bias", heads)
    tensors["ssm_conv1d.weight"] = take("conv1d.weight", channels)[:, 0]
    tensors["ssm_out.weight"] = take("out_proj.weight", values, axis=1)
    qkv, gate = take("in_proj_qkv.weight", channels), take("in_proj_z.weight", values)
    beta, alpha = take("in_proj_b.weight", heads), take("in_proj_a.weight", heads)
    if "num_experts" in config:
        parts = {"attn_qkv": qkv, "attn_gate": gate, "ssm_beta": beta, "ssm_alpha": alpha}
    else:  # llama.cpp can fuse these only in a dense model.
        parts = {
            "attn_qkv_gate": np.vstack([qkv, gate]),
            "ssm_beta_alpha": np.vstack([beta, alpha]),
        }
    tensors |= {f"{name}.weight": values for name, values in parts.items()}


_QWEN = Family(
    _describe_qwen,
    _arrange_qwen,
    _MODULES
    | {f"mlp.shared_expert.{part}_proj": f"ffn_{part}_shexp" for part in ("gate", "up", "down")}
    | {
        "linear_attn.norm": "ssm_norm",
        "mlp.gate": "ffn_gate_inp",
        "mlp.experts.gate_up_proj": "ffn_gate_up_exps.weight",
        "mlp.experts.down_proj": "ffn_down_exps.weight",
    },
)


def _describe_gpt_oss(config: Config) -> tuple[str, Config]:
    yarn = config["rope_scaling"]
    return "gpt-oss", _common_settings(config) | {
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.sliding_window": config["sliding_window"],
        "rope.freq_base": float(config["rope_theta"]),
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": float(yarn["factor"]),
        "rope.scaling.original_context_length": yarn["original_max_position_embeddings"],
        "expert_count": config["num_local_experts"],
        "expert_used_count": config["num_experts_per_tok"],
        "expert_feed_forward_length": config["intermediate_size"],
    }


def _mxfp4_blocks(codes: Any, scales: Any) -> Any:
    """llama.cpp's block is its scale, and then 16 bytes that each hold codes i and i + 16."""
    nibbles = np.stack([codes & 15, codes >> 4], axis=-1).reshape(*scales.shape, 32)
    blocks = np.concatenate([scales[..., None], nibbles[..., :16] | nibbles[..., 16:] << 4], -1)
    return blocks.reshape(*scales.shape[:-1], -1)


def _arrange_gpt_oss(_config: Config, tensors: Tensors) -> None:
    for module, parts in (("gate_up_proj", ["gate", "up"]), ("down_proj", ["down"])):
        if (bias := tensors.pop(f"mlp.experts.{module}_bias", None)) is None:
            continue
        stored = (tensors.pop(f"mlp.experts.{module}_{kind}") for kind in ("blocks", "scales"))
        blocks = _mxfp4_blocks(*stored)
        for first, part in enumerate(parts):  # The rows of the gate and the up alternate.
            tensors[f"ffn_{part}_exps.weight"] = blocks[:, first :: len(parts)]
            tensors[f"ffn_{part}_exps.bias"] = bias[:, first :: len(parts)]


_GPT_OSS = Family(
    _describe_gpt_oss,
    _arrange_gpt_oss,
    _MODULES | {"self_attn.sinks": "attn_sinks.weight", "mlp.router": "ffn_gate_inp"},
)


def _describe_gemma(config: Config) -> tuple[str, Config]:
    rope = config["rope_parameters"]
    sliding = [kind == "sliding_attention" for kind in config["layer_types"]]
    kv_heads = config["num_global_key_value_heads"], config["num_key_value_heads"]
    settings = _common_settings(config) | {
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.sliding_window": config["sliding_window"],
        "attention.sliding_window_pattern": sliding,
        "attention.head_count_kv": [kv_heads[is_sliding] for is_sliding in sliding],
        "embedding_length_per_layer_input": 0,
        "final_logit_softcapping": config["final_logit_softcapping"],
        "rope.freq_base": rope["full_attention"]["rope_theta"],
        "rope.freq_base_swa": rope["sliding_attention"]["rope_theta"],
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        settings |= {key: config["global_head_dim"], f"{key}_swa": config["head_dim"]}
    if config.get("enable_moe_block"):
        settings["expert_count"] = config["num_experts"]
        settings["expert_used_count"] = config["top_k_experts"]
        settings["expert_feed_forward_length"] = config["moe_intermediate_size"]
    return "gemma4", settings


def _arrange_gemma(config: Config, tensors: Tensors) -> None:
    if "embed_tokens.weight" in tensors:
        # llama.cpp divides each frequency by these, which stops the pairs that do not rotate.
        pairs = config["global_head_dim"] // 2
        rotated = pairs * config["rope_parameters"]["full_attention"]["partial_rotary_factor"]
        divisors = np.where(np.arange(pairs) < rotated, 1, 1e30)
        tensors["rope_freqs.weight"] = divisors.astype(np.float32)


_GEMMA = Family(
    _describe_gemma,
    _arrange_gemma,
    _MODULES
    | {f"post_feedforward_layernorm{end}": f"post_ffw_norm{end}" for end in ("", "_1", "_2")}
    | {
        "pre_feedforward_layernorm": "ffn_norm",
        "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
        "layer_scalar": "layer_output_scale.weight",
        "router.proj": "ffn_gate_inp",
        "router.scale": "ffn_gate_inp.scale",
        "router.per_expert_scale": "ffn_down_exps.scale",
        "experts.gate_up_proj": "ffn_gate_up_exps.weight",
        "experts.down_proj": "ffn_down_exps.weight",
    },
)


def _describe_nemotron(config: Config) -> tuple[str, Config]:
    def only_in(mixer: str, key: str) -> list[int]:
        return [config[key] if each == mixer else 0 for each in config["hybrid_override_pattern"]]

    return "nemotron_h_moe", _common_settings(config) | {
        "attention.layer_norm_epsilon": config["layer_norm_epsilon"],
        "attention.head_count_kv": only_in("*", "num_key_value_heads"),
        "feed_forward_length": only_in("E", "moe_intermediate_size"),
        "ssm.conv_kernel": config["conv_kernel"],
        "ssm.state_size": config["ssm_state_size"],
        "ssm.group_count": config["n_groups"],
        "ssm.time_step_rank": config["mamba_num_heads"],
        "ssm.inner_size": config["mamba_num_heads"] * config["mamba_head_dim"],
        "expert_count": config["n_routed_experts"],
        "expert_used_count": config["num_experts_per_tok"],
        "expert_feed_forward_length": config["moe_intermediate_size"],
        "expert_shared_feed_forward_length": config["moe_shared_expert_intermediate_size"],
        "expert_weights_norm": True,
        "expert_weights_scale": config["routed_scaling_factor"],
    }


def _arrange_nemotron(config: Config, tensors: Tensors) -> None:
    if "norm.weight" in tensors:
        tensors["attn_norm.weight"] = tensors.pop("norm.weight")
    if "mixer.A_log" in tensors:
        tensors["ssm_a"] = -np.exp(tensors.pop("mixer.A_log"))[:, None]
        tensors["ssm_d"] = tensors.pop("mixer.D")[:, None]
        tensors["ssm_conv1d.weight"] = tensors.pop("mixer.conv1d.weight")[:, 0]
        tensors["ssm_norm.weight"] = tensors.pop("mixer.norm.weight").reshape(
            config["n_groups"], -1
        )
    if "mixer.gate.weight" in tensors:
        for part in ("up", "down"):
            experts = range(config["n_routed_experts"])
            matrices = [tensors.pop(f"mixer.experts.{i}.{part}_proj.weight") for i in experts]
            tensors[f"ffn_{part}_exps.weight"] = np.stack(matrices)


_NEMOTRON = Family(
    _describe_nemotron,
    _arrange_nemotron,
    {name.replace("self_attn", "mixer"): theirs for name, theirs in _MODULES.items()}
    | {f"mixer.shared_experts.{part}_proj": f"ffn_{part}_shexp" for part in ("up", "down")}
    | {
        "embeddings": "token_embd",
        "norm_f": "output_norm",
        "mixer.in_proj": "ssm_in",
        "mixer.out_proj": "ssm_out",
        "mixer.conv1d": "ssm_conv1d",
        "mixer.dt_bias": "ssm_dt.bias",
        "mixer.gate": "ffn_gate_inp",
        "mixer.gate.e_score_correction_bias": "exp_probs_b.bias",
    },
)

HYBRIDS = {
    "qwen3_5_text": _QWEN,
    "qwen3_5_moe_text": _QWEN,
    "gpt_oss": _GPT_OSS,
    "gemma4_text": _GEMMA,
    "nemotron_h": _NEMOTRON,
}


def hybrid_tensors(
    config: Config, stored: dict[str, Callable[[], Any]]
) -> Iterator[tuple[str, Any]]:
    """Yields llama.cpp's tensors. It reads those of `stored` one layer at a time."""
    family = HYBRIDS[config["model_type"]]
    layers: dict[str, dict[str, Callable[[], Any]]] = {}
    for name, read in stored.items():
        parts = re.fullmatch(
            r"(?:model\.|language_model\.|backbone\.)*(?:layers\.(\d+)\.)?(.+)", name
        )
        assert parts
        layers.setdefault(f"blk.{parts[1]}." if parts[1] else "", {})[parts[2]] = read
    for prefix, readers in layers.items():
        tensors = {name: read() for name, read in readers.items()}
        family.arrange(config, tensors)
        for name, values in tensors.items():
            module, dot, suffix = name.rpartition(".")
            renamed = family.modules.get(module, module) + dot + suffix
            yield prefix + family.modules.get(name, renamed), values
