"""Describes the tiny models that quantized.py makes, and how each is quantised."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from scripts.goldens import quantized_tools as tools
from scripts.goldens import tiny_models

# The width of the MLP leaves a partial block of FP8 scales in both directions.
DENSE = {
    "num_hidden_layers": 1,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "vocab_size": 64,
    "max_position_embeddings": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = DENSE | {"intermediate_size": 64, "num_local_experts": 4, "num_experts_per_tok": 2}
NARROW = {"hidden_size": 64, "intermediate_size": 64}
TWO_LAYERS = DENSE | NARROW | {"num_hidden_layers": 2}
QWEN3_5 = tiny_models.QWEN3_5 | TWO_LAYERS | {"layer_types": ["linear_attention", "full_attention"]}
TWO_EXPERTS = {"num_experts": 2, "moe_intermediate_size": 64}
# Tools and loaders join the matrices of these families in other ways, so only logits are recorded.
HYBRID_FAMILIES: dict[str, dict[str, Any]] = {
    # Without a large epsilon, the norm of a state's first outputs would magnify every rounding.
    "qwen3_5_text": QWEN3_5 | {"rms_norm_eps": 0.02},
    "qwen3_5_moe_text": (QWEN3_5 | TWO_EXPERTS)
    | {"num_experts_per_tok": 2, "shared_expert_intermediate_size": 64},
    "gpt_oss": TWO_LAYERS | {"num_local_experts": 2, "num_experts_per_tok": 2},
    "gemma4": {
        "text_config": (tiny_models.GEMMA4 | TWO_LAYERS | TWO_EXPERTS)
        | {"attention_k_eq_v": True, "enable_moe_block": True, "top_k_experts": 2}
    },
    "nemotron_h": {
        key: value for key, value in tiny_models.NEMOTRON_H.items() if key != "model_type"
    }
    | TWO_LAYERS
    | {
        "hybrid_override_pattern": "M*E",
        "n_groups": 1,
        "n_routed_experts": 2,
    },
}
FAMILIES: dict[str, dict[str, Any]] = {
    **HYBRID_FAMILIES,
    "llama": DENSE,
    "qwen2": DENSE,
    "qwen3": DENSE,
    "mixtral": EXPERTS,
    "qwen3_moe": EXPERTS | {"moe_intermediate_size": 64, "norm_topk_prob": True},
    "granitemoe": EXPERTS | {"attention_multiplier": 0.1, "tie_word_embeddings": True},
}


@dataclass(frozen=True)
class TinyModel:
    name: str
    family: str
    dtype: str
    quantize: Callable[[Path, Path], Any]
    config: dict[str, Any] = field(default_factory=dict)
    # The weights whose parts have no common encoding, so that Rekindle holds them in `dtype`.
    widened: tuple[str, ...] = ()


def group(targets: list[str], kind: str, bits: int, strategy: str, **more: Any) -> dict[str, Any]:
    weights = {"type": kind, "num_bits": bits, "strategy": strategy} | more
    scheme: dict[str, Any] = {"targets": targets, "weights": weights}
    if kind == "float":
        scheme["input_activations"] = {"type": kind, "strategy": "token", "dynamic": True}
    return scheme


def groups(*schemes: dict[str, Any], ignore: Sequence[str] = ("lm_head",)) -> dict[str, Any]:
    numbered = {f"group_{index}": scheme for index, scheme in enumerate(schemes)}
    return {"config_groups": numbered, "ignore": list(ignore)}


def compressed(recipe: dict[str, Any]) -> Callable[[Path, Path], Any]:
    return partial(tools.compressed_tensors, **recipe)


def preset(scheme: str) -> dict[str, Any]:
    return {"targets": ["Linear"], "scheme": scheme, "ignore": ["lm_head"]}


def qwen3_5_fp8(source: Path, out: Path) -> Any:
    """Lays the model out as Qwen's own FP8 checkpoints are, as the text part of a larger one."""
    plain = ["layers.0.linear_attn.in_proj_a", "layers.0.linear_attn.in_proj_b"]
    plain += [f"layers.{layer}.mlp.shared_expert_gate" for layer in (0, 1)]
    plain += ["layers.1.mlp.shared_expert.down_proj"]
    listed = ["lm_head", *(f"model.language_model.{module}" for module in plain)]
    model = tools.relabelled_fp8(
        source,
        out,
        config={"weight_block_size": [32, 32], "modules_to_not_convert": listed},
        **groups(
            group(["Linear"], "float", 8, "block", block_structure=[32, 32]),
            ignore=["lm_head", *(f"model.{module}" for module in plain)],
        ),
    )
    tools.make_multimodal(out)
    return model


TINY_MODELS = [
    TinyModel(
        "fp8-block",
        "qwen3",
        "bfloat16",
        partial(
            tools.relabelled_fp8,
            config={"fmt": "e4m3", "weight_block_size": [128, 128]},
            **preset("FP8_BLOCK"),
        ),
    ),
    TinyModel(
        "fp8-block-experts",
        "qwen3_moe",
        "bfloat16",
        partial(
            tools.relabelled_fp8,
            config={"weight_block_size": [32, 64]},
            **groups(group(["Linear"], "float", 8, "block", block_structure=[32, 64])),
        ),
    ),
    TinyModel(
        "fp8-block-fused-experts",
        "mixtral",
        "bfloat16",
        partial(tools.transformers_fp8, weight_block_size=(64, 32)),
    ),
    TinyModel(
        "fp8-tensor",
        "llama",
        "float16",
        partial(
            tools.relabelled_fp8,
            config={"activation_scheme": "static", "ignored_layers": ["lm_head"]},
            **preset("FP8"),
        ),
    ),
    TinyModel("modelopt-fp8", "llama", "bfloat16", partial(tools.modelopt, overrides={})),
    TinyModel(
        "modelopt-mixed",
        "llama",
        "bfloat16",
        partial(
            tools.modelopt,
            overrides={"o_proj": {"axis": 0}, "down_proj": {"block_sizes": {-1: 128, -2: 128}}},
        ),
        {"intermediate_size": 256},
    ),
    TinyModel("ct-fp8", "qwen2", "bfloat16", compressed(preset("FP8_DYNAMIC"))),
    TinyModel(
        "ct-w4a16",
        "llama",
        "bfloat16",
        compressed(
            groups(group(["Linear", "Embedding"], "int", 4, "group", group_size=32), ignore=[])
        ),
    ),
    TinyModel("ct-w4a16-act-order", "llama", "float16", tools.old_compressed_tensors),
    TinyModel(
        "ct-w4a16-experts",
        "mixtral",
        "float16",
        compressed(groups(group(["Linear"], "int", 4, "group", group_size=32, symmetric=False))),
    ),
    TinyModel("ct-mxfp4", "qwen3", "bfloat16", compressed(preset("MXFP4A16"))),
    TinyModel(
        "ct-mixed",
        "llama",
        "bfloat16",
        compressed(
            groups(
                group(["Linear"], "int", 4, "channel"),
                group([r"re:.*\.0\.self_attn\.[qo]_proj"], "float", 8, "tensor"),
                group(
                    [r"re:.*\.0\.self_attn\.(k|v)_"], "float", 8, "block", block_structure=[32, 64]
                ),
                group(["re:.*up_proj$"], "int", 4, "group", group_size=64, symmetric=False),
                group(["model.layers.1.mlp.up_proj", "lm_head"], "int", 8, "group", group_size=32),
                ignore=["model.layers.1.self_attn.v_proj", r"re:.*\.0\.mlp\.down"],
            )
        ),
        {"num_hidden_layers": 2, "intermediate_size": 64},
        widened=("1.qkv",),
    ),
    TinyModel(
        "awq",
        "qwen2",
        "float16",
        partial(tools.auto_round, export="auto_awq", group_size=64, sym=False),
    ),
    TinyModel(
        "awq-experts",
        "qwen3_moe",
        "float16",
        partial(tools.auto_round, export="auto_awq", group_size=32, sym=False),
    ),
    TinyModel(
        "gptq",
        "llama",
        "float16",
        partial(
            tools.auto_round,
            export="auto_gptq",
            group_size=32,
            sym=False,
            layer_config={"o_proj": {"bits": 8, "sym": True}, "down_proj": {"bits": 16}},
        ),
    ),
    TinyModel(
        "gptq-experts",
        "mixtral",
        "float16",
        partial(tools.auto_round, export="auto_gptq", group_size=64),
    ),
    TinyModel(
        "gptq-v2-act-order",
        "llama",
        "float16",
        partial(tools.gptqmodel, group_size=32, sym=False, desc_act=True, format="gptq_v2"),
    ),
    TinyModel(
        "gptq-experts-act-order",
        "mixtral",
        "float16",
        partial(
            tools.gptqmodel, group_size=32, desc_act=True, dynamic={r"+:.*self_attn": {"bits": 8}}
        ),
    ),
    TinyModel(
        "auto-round",
        "qwen3",
        "bfloat16",
        partial(
            tools.auto_round,
            export="auto_round",
            group_size=64,
            sym=False,
            layer_config={"k_proj": {"group_size": 32}, "lm_head": {"bits": 8, "sym": True}},
        ),
    ),
    TinyModel(
        "auto-round-experts",
        "granitemoe",
        "bfloat16",
        partial(tools.auto_round, export="auto_round", group_size=32),
    ),
    TinyModel("ct-w8a8", "llama", "bfloat16", compressed(preset("W8A8")), NARROW),
    TinyModel(
        "fp8-block-ue8m0",
        "llama",
        "bfloat16",
        partial(tools.transformers_fp8, weight_block_size=(32, 32), scale_fmt="ue8m0"),
        NARROW,
    ),
    TinyModel("mxfp4-experts", "qwen3_moe", "bfloat16", tools.mxfp4_blocks),
    TinyModel("gpt-oss-mxfp4", "gpt_oss", "bfloat16", tools.mxfp4_blocks),
    TinyModel("qwen3-5-moe-fp8", "qwen3_5_moe_text", "bfloat16", qwen3_5_fp8),
    TinyModel(
        "qwen3-5-gptq",
        "qwen3_5_text",
        "float16",
        partial(tools.auto_round, export="auto_gptq", group_size=32, sym=False),
    ),
    TinyModel(
        "gemma4-w4a16",
        "gemma4",
        "bfloat16",
        compressed(
            groups(
                group(["Linear"], "int", 4, "group", group_size=32),
                ignore=["lm_head", "re:.*router.proj", "re:.*1.self_attn.o_proj"],
            )
        ),
    ),
    TinyModel(
        "nemotron-h-modelopt",
        "nemotron_h",
        "bfloat16",
        partial(tools.modelopt, overrides={}, plain_modules=("[qkvo]_proj",)),
    ),
]
