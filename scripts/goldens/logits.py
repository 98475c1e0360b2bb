"""Makes the tiny models and the golden logits in tests/engine/models, with transformers.

Needs `pip install torch transformers`. The tests only read what this writes. Name the models to
write, or none to write them all.
"""

import argparse
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

TESTS = Path(__file__).resolve().parents[2] / "tests/engine/models"

# Logits are recorded at the very start, and on both sides of the first two block boundaries.
POSITIONS = [0, 1, 30, 63, 64, 100, 127, 128, 149]
TOKENS = POSITIONS[-1] + 1

TEXT = """<|im_start|>user
A lighthouse keeper writes 3 letters a week, and each takes 45 minutes. The boat that collects them
comes every 12 days, unless the wind is above force 7. How long does she write in a year, and how
many letters wait for a boat on average? Answer in Python, then in French: « s'il vous plaît ».
<|im_end|>
<|im_start|>assistant
```python
def hours_per_year(letters_per_week: int = 3, minutes: int = 45) -> float:
    return letters_per_week * minutes * 52 / 60
```
Elle écrit pendant 117 heures par an, et environ cinq lettres attendent chaque bateau.<|im_end|>
"""

TRAINED_MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "granite_moe_1b": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "granite_4_350m": "ibm-granite/granite-4.0-350m",
}

# In the tiny models' texts, every chosen expert's score is at least this far above every other's.
# Rounding may settle a near tie either way, and a test could not tell that from a fault.
ROUTING_MARGIN = 0.15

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
]


def randomize(model: Any) -> None:
    """Randomises the tensors. Transformers' scales of 1 and biases of 0 would hide their misuse."""
    for name, tensor in model.named_parameters():
        if tensor.dim() >= 2:
            torch.nn.init.normal_(tensor, std=tensor.shape[-1] ** -0.5)
        elif name.endswith("bias"):
            torch.nn.init.normal_(tensor, std=0.5)
        else:
            torch.nn.init.uniform_(tensor, 0.5, 1.5)


def save_tiny_model(tiny: TinyModel, folder: Path) -> None:
    settings = SHARED_CONFIG | tiny.config
    written = json.dumps(settings | {"torch_dtype": tiny.dtype}, indent=2, sort_keys=True)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**settings)
    )
    randomize(model)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(getattr(torch, tiny.dtype)).save_pretrained(
        folder, max_shard_size=tiny.shard_size, save_original_format=not tiny.fused_experts
    )
    if tiny.old_config:
        (folder / "config.json").write_text(written + "\n")


def attend_to_f16_kv(
    module: Any, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any
) -> Any:
    key, value = key.half().float(), value.half().float()
    return sdpa_attention_forward(module, query, key, value, *args, **kwargs)


def load(source: str) -> Any:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"] or report["unexpected_keys"]:
        raise SystemExit(f"transformers did not load all of {source}: {report}")
    return model


def run(model: Any, tokens: list[int], attention: str) -> Any:
    model.set_attn_implementation(attention)
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0, POSITIONS]


def random_tokens(model: Any) -> list[int]:
    """Draws a text, and draws again each token whose routing is within ROUTING_MARGIN of a tie."""
    tokens = torch.randint(model.config.vocab_size, (TOKENS,))
    near_tie = torch.zeros(TOKENS, dtype=torch.bool)

    def mark_near_ties(router: Any, inputs: Any) -> None:
        scores = inputs[0].reshape(TOKENS, -1) @ router.weight.T
        best = scores.topk(router.top_k + 1).values
        near_tie.logical_or_(best[:, -2] - best[:, -1] < ROUTING_MARGIN)

    for module in model.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_pre_hook(mark_near_ties)
    while True:
        near_tie.fill_(False)
        run(model, tokens.tolist(), "eager")
        if not near_tie.any():
            return tokens.tolist()
        tokens[near_tie] = torch.randint(model.config.vocab_size, (int(near_tie.sum()),))


def write_golden(name: str, model: Any, tokens: list[int], id_stride: int) -> None:
    logits = run(model, tokens, "eager")
    shift = (run(model, tokens, "f16_kv") - logits).abs().max().item()
    likeliest = logits.topk(8).indices.flatten().tolist()
    ids = sorted({*range(0, logits.shape[1], id_stride), *likeliest})
    golden = {
        "transformers_version": transformers.__version__,
        "f16_kv_shift": float(f"{shift:.3g}"),
        "tokens": tokens,
        "positions": POSITIONS,
        "ids": ids,
        "logits": [[round(logit, 6) for logit in row] for row in logits[:, ids].tolist()],
    }
    (TESTS / "goldens").mkdir(exist_ok=True)
    text = json.dumps(golden, separators=(",", ":"))
    (TESTS / "goldens" / f"{name}.json").write_text(text + "\n")
    print(f"{name}: logits' deviation {logits.std():.3g}; F16 KV moves them by up to {shift:.3g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL")
    known = [*(tiny.name for tiny in TINY_MODELS), *TRAINED_MODELS]
    names = parser.parse_args().names or known
    if not set(names) <= set(known):
        parser.error(f"the models are {', '.join(known)}")
    transformers.AttentionInterface.register("f16_kv", attend_to_f16_kv)
    AttentionMaskInterface.register("f16_kv", sdpa_mask)

    for seed, tiny in enumerate(TINY_MODELS):
        if tiny.name in names:
            torch.manual_seed(seed)
            folder = TESTS / "data" / tiny.name
            save_tiny_model(tiny, folder)
            model = load(str(folder))
            write_golden(tiny.name, model, random_tokens(model), id_stride=1)

    for name, source in TRAINED_MODELS.items():
        if name in names:
            # The text is repeated because some tokenizers make too few tokens of it.
            tokens = transformers.AutoTokenizer.from_pretrained(source).encode(2 * TEXT)
            write_golden(name, load(source), tokens[:TOKENS], id_stride=61)


if __name__ == "__main__":
    main()
