"""Lists the tensors of a checkpoint from its config, under the names that the model ships with."""

from collections.abc import Callable
from typing import Any

Config = dict[str, Any]
Shapes = dict[str, list[int]]


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _norms(config: Config, *names: str) -> Shapes:
    return {f"{name}.weight": [config["hidden_size"]] for name in names}


def _mlp(hidden: int, width: int, has_gate: bool = True) -> Shapes:
    shapes = {"up_proj.weight": [width, hidden], "down_proj.weight": [hidden, width]}
    return shapes | ({"gate_proj.weight": [width, hidden]} if has_gate else {})


def _fused_experts(config: Config) -> Shapes:
    count, width, hidden = (
        config[key] for key in ("num_experts", "moe_intermediate_size", "hidden_size")
    )
    return {"gate_up_proj": [count, 2 * width, hidden], "down_proj": [count, hidden, width]}


def _attention(config: Config, head_norms: bool = False) -> Shapes:
    hidden, size = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    return {
        "q_proj.weight": [queries, hidden],
        "k_proj.weight": [keys, hidden],
        "v_proj.weight": [keys, hidden],
        "o_proj.weight": [hidden, queries],
    } | ({"q_norm.weight": [size], "k_norm.weight": [size]} if head_norms else {})


def _mistral_layer(config: Config, _index: int) -> Shapes:
    return (
        _norms(config, "input_layernorm", "post_attention_layernorm")
        | _under("self_attn", _attention(config))
        | _under("mlp", _mlp(config["hidden_size"], config["intermediate_size"]))
    )


def _gated_delta_net(config: Config) -> Shapes:
    hidden, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    return {
        "in_proj_qkv.weight": [channels, hidden],
        "in_proj_z.weight": [values, hidden],
        "in_proj_b.weight": [heads, hidden],
        "in_proj_a.weight": [heads, hidden],
        "conv1d.weight": [channels, 1, config["linear_conv_kernel_dim"]],
        "A_log": [heads],
        "dt_bias": [heads],
        "norm.weight": [config["linear_value_head_dim"]],
        "out_proj.weight": [hidden, values],
    }


def _qwen3_5_layer(config: Config, index: int) -> Shapes:
    hidden = config["hidden_size"]
    shapes = _norms(config, "input_layernorm", "post_attention_layernorm")
    if config["layer_types"][index] == "linear_attention":
        shapes |= _under("linear_attn", _gated_delta_net(config))
    else:
        shapes |= _under("self_attn", _attention(config, head_norms=True))
        shapes["self_attn.q_proj.weight"][0] *= 2  # Each head also has a gate.
    if "num_experts" not in config:
        return shapes | _under("mlp", _mlp(hidden, config["intermediate_size"]))
    return (
        shapes
        | _under("mlp.experts", _fused_experts(config))
        | _under("mlp.shared_expert", _mlp(hidden, config["shared_expert_intermediate_size"]))
        | {"mlp.gate.weight": [config["num_experts"], hidden]}
        | {"mlp.shared_expert_gate.weight": [1, hidden]}
    )


def _gpt_oss_layer(config: Config, _index: int) -> Shapes:
    hidden, width = config["hidden_size"], config["intermediate_size"]
    count = config["num_local_experts"]
    attention = _attention(config)
    attention |= {name.replace("weight", "bias"): shape[:1] for name, shape in attention.items()}
    attention["sinks"] = [config["num_attention_heads"]]
    mlp = {"router.weight": [count, hidden], "router.bias": [count]}
    for name, rows, columns in (("gate_up_proj", 2 * width, hidden), ("down_proj", hidden, width)):
        mlp[f"experts.{name}_bias"] = [count, rows]
        if "quantization_config" in config:
            mlp[f"experts.{name}_blocks"] = [count, rows, columns // 32, 16]
            mlp[f"experts.{name}_scales"] = [count, rows, columns // 32]
        else:
            mlp[f"experts.{name}"] = [count, columns, rows]
    norms = _norms(config, "input_layernorm", "post_attention_layernorm")
    return norms | _under("self_attn", attention) | _under("mlp", mlp)


def _gemma4_layer(config: Config, index: int) -> Shapes:
    hidden = config["hidden_size"]
    if config["layer_types"][index] == "sliding_attention":
        attention = _attention(config, head_norms=True)
    else:
        wider = {"head_dim": config["global_head_dim"]}
        if config["attention_k_eq_v"]:
            wider["num_key_value_heads"] = config["num_global_key_value_heads"]
        attention = _attention(config | wider, head_norms=True)
        if config["attention_k_eq_v"]:
            del attention["v_proj.weight"]
    shapes = (
        _norms(config, "input_layernorm", "post_attention_layernorm")
        | _norms(config, "pre_feedforward_layernorm", "post_feedforward_layernorm")
        | _under("self_attn", attention)
        | _under("mlp", _mlp(hidden, config["intermediate_size"]))
        | {"layer_scalar": [1]}
    )
    if not config.get("enable_moe_block"):
        return shapes
    count = config["num_experts"]
    router = {"proj.weight": [count, hidden], "scale": [hidden], "per_expert_scale": [count]}
    return (
        shapes
        | _norms(config, "post_feedforward_layernorm_1", "post_feedforward_layernorm_2")
        | _norms(config, "pre_feedforward_layernorm_2")
        | _under("router", router)
        | _under("experts", _fused_experts(config))
    )


def _mamba(config: Config) -> Shapes:
    hidden, heads = config["hidden_size"], config["mamba_num_heads"]
    values = heads * config["mamba_head_dim"]
    channels = values + 2 * config["n_groups"] * config["ssm_state_size"]
    return {
        "in_proj.weight": [values + channels + heads, hidden],
        "conv1d.weight": [channels, 1, config["conv_kernel"]],
        "conv1d.bias": [channels],
        **{name: [heads] for name in ("A_log", "dt_bias", "D")},
        "norm.weight": [values],
        "out_proj.weight": [hidden, values],
    }


def _nemotron_experts(config: Config) -> Shapes:
    hidden, count = config["hidden_size"], config["n_routed_experts"]
    shapes = {"gate.weight": [count, hidden], "gate.e_score_correction_bias": [count]}
    shared = _mlp(hidden, config["moe_shared_expert_intermediate_size"], has_gate=False)
    if latent := config.get("moe_latent_size"):
        shapes["fc1_latent_proj.weight"] = [latent, hidden]
        shapes["fc2_latent_proj.weight"] = [hidden, latent]
    for expert in range(count):
        mlp = _mlp(latent or hidden, config["moe_intermediate_size"], has_gate=False)
        shapes |= _under(f"experts.{expert}", mlp)
    return shapes | _under("shared_experts", shared)


def _nemotron_h_layer(config: Config, index: int) -> Shapes:
    mixers: dict[str, Callable[[Config], Shapes]] = {
        "M": _mamba,
        "*": _attention,
        "E": _nemotron_experts,
        "-": lambda _: _mlp(config["hidden_size"], config["intermediate_size"], has_gate=False),
    }
    mixer = mixers[config["hybrid_override_pattern"][index]](config)
    return _norms(config, "norm") | _under("mixer", mixer)


# Each family has a function for a layer, and names for its body, its table and its last norm.
_USUAL = ("model", "embed_tokens", "norm")
_MULTIMODAL = ("model.language_model", "embed_tokens", "norm")
_FAMILIES = {
    "mistral": (_mistral_layer, *_USUAL),
    "qwen3_5": (_qwen3_5_layer, *_MULTIMODAL),
    "qwen3_5_moe": (_qwen3_5_layer, *_MULTIMODAL),
    "gpt_oss": (_gpt_oss_layer, *_USUAL),
    "gemma4": (_gemma4_layer, *_MULTIMODAL),
    "nemotron_h": (_nemotron_h_layer, "backbone", "embeddings", "norm_f"),
}


def tensor_shapes(config: Config) -> Shapes:
    """Returns the shape of each tensor of the text model. The last one makes the logits."""
    layer, body, table, last_norm = _FAMILIES[config["model_type"]]
    text = config.get("text_config", config)
    shapes = _norms(text, last_norm)
    for index in range(text["num_hidden_layers"]):
        shapes |= _under(f"layers.{index}", layer(text, index))
    shapes[f"{table}.weight"] = table_shape = [text["vocab_size"], text["hidden_size"]]
    logits = {} if config["tie_word_embeddings"] else {"lm_head.weight": table_shape}
    return _under(body, shapes) | logits
