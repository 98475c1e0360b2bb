"""Makes the tiny models and the golden logits in tests/engine/models, with transformers.

Needs `pip install torch transformers`. The tests only read what this writes.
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
]


def randomize(model: Any) -> None:
    """Randomises the tensors. Transformers' scales of 1 and biases of 0 would hide their misuse."""
    for name, tensor in model.named_parameters():
        if tensor.dim() == 2:
            torch.nn.init.normal_(tensor, std=tensor.shape[1] ** -0.5)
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
    model.to(getattr(torch, tiny.dtype)).save_pretrained(folder, max_shard_size=tiny.shard_size)
    if tiny.old_config:
        (folder / "config.json").write_text(written + "\n")


def attend_to_f16_kv(
    module: Any, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any
) -> Any:
    key, value = key.half().float(), value.half().float()
    return sdpa_attention_forward(module, query, key, value, *args, **kwargs)


def run(source: str, tokens: list[int], attention: str) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, attn_implementation=attention
    )
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0, POSITIONS]


def write_golden(name: str, source: str, tokens: list[int], id_stride: int) -> None:
    logits = run(source, tokens, "eager")
    shift = (run(source, tokens, "f16_kv") - logits).abs().max().item()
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
    parser.add_argument(
        "--real-model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="the hub id or folder of SmolLM2-135M-Instruct",
    )
    real_model = parser.parse_args().real_model
    transformers.AttentionInterface.register("f16_kv", attend_to_f16_kv)
    AttentionMaskInterface.register("f16_kv", sdpa_mask)

    for seed, tiny in enumerate(TINY_MODELS):
        torch.manual_seed(seed)
        folder = TESTS / "data" / tiny.name
        save_tiny_model(tiny, folder)
        vocab = json.loads((folder / "config.json").read_text())["vocab_size"]
        write_golden(tiny.name, str(folder), torch.randint(vocab, (TOKENS,)).tolist(), id_stride=1)

    tokens = transformers.AutoTokenizer.from_pretrained(real_model).encode(TEXT)
    write_golden("smollm2", real_model, tokens[:TOKENS], id_stride=61)


if __name__ == "__main__":
    main()
