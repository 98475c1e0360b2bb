"""Makes the tiny models and the golden logits in tests/engine/models, with transformers.

Needs `pip install torch transformers`. The tests only read what this writes. Name the models to
write, or none to write them all:

    python -m scripts.goldens.logits [MODEL...]
"""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.masking_utils import AttentionMaskInterface, eager_mask

from scripts.goldens.tiny_models import SHARED_CONFIG, TINY_MODELS, TinyModel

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


def randomize(model: Any) -> None:
    """Randomises the tensors. Transformers' scales of 1 and biases of 0 would hide their misuse."""
    kind = model.config.model_type
    stored = model.state_dict()
    buffers = [(name, tensor) for name, tensor in model.named_buffers() if name in stored]
    for name, tensor in [*model.named_parameters(), *buffers]:
        if name.endswith("correction_bias"):
            torch.nn.init.normal_(tensor, std=0.15)
        elif name.endswith("bias"):
            torch.nn.init.normal_(tensor, std=0.5)
        elif name.endswith("router.proj.weight"):
            torch.nn.init.normal_(tensor)  # Gemma divides its router's input instead.
        elif tensor.dim() >= 2:
            torch.nn.init.normal_(tensor, std=tensor.shape[-1] ** -0.5)
        elif name.endswith("A_log"):
            # The first head remembers the whole text, and the last only a few tokens.
            tensor.data.copy_(torch.linspace(-5, -1, len(tensor)))
        elif name.endswith("sinks"):
            torch.nn.init.uniform_(tensor, 2, 5)
        elif kind.startswith("qwen3_5") and "linear_attn" not in name:
            torch.nn.init.uniform_(tensor, -0.5, 0.5)  # These norms add one to their scales.
        elif kind.startswith("gemma4") and name.endswith("q_norm.weight"):
            torch.nn.init.uniform_(tensor, 0.05, 0.2)  # Gemma does not scale its scores.
        else:
            torch.nn.init.uniform_(tensor, 0.5, 1.5)


def add_extras(file: Path) -> None:
    tensors = load_file(file)
    wide = ("A_log", "linear_attn.norm.weight", "correction_bias", "mixer.gate.weight", "mixer.D")
    tensors |= {name: tensor.float() for name, tensor in tensors.items() if name.endswith(wide)}
    save_file(tensors | {"mtp.layers.0.norm.weight": torch.ones(8)}, file, {"format": "pt"})


def save_tiny_model(tiny: TinyModel, folder: Path) -> None:
    settings: dict[str, Any] = SHARED_CONFIG | tiny.config
    auto = transformers.AutoModelForCausalLM
    if tiny.vision:
        auto = transformers.AutoModelForImageTextToText
        settings = {
            "model_type": settings["model_type"].removesuffix("_text"),
            "tie_word_embeddings": settings["tie_word_embeddings"],
            "text_config": settings,
            "vision_config": tiny.vision,
        }
    written = json.dumps(settings | {"torch_dtype": tiny.dtype}, indent=2, sort_keys=True)
    model = auto.from_config(transformers.AutoConfig.for_model(**settings))
    randomize(model)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(getattr(torch, tiny.dtype)).save_pretrained(
        folder, max_shard_size=tiny.shard_size, save_original_format=not tiny.fused_experts
    )
    if tiny.old_config:
        (folder / "config.json").write_text(written + "\n")
    if tiny.has_extras:
        add_extras(folder / "model.safetensors")


def attend_to_f16_kv(
    module: Any, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any
) -> Any:
    attend = sys.modules[type(module).__module__].eager_attention_forward
    return attend(module, query, key.half().float(), value.half().float(), *args, **kwargs)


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


def routing_scores(router: Any, inputs: Any, outputs: Any) -> Any:
    """Returns the numbers by which a router ranks the experts, on the scale of its logits."""
    if hasattr(router, "per_expert_scale"):
        return outputs[0].log()
    scores = inputs[0].reshape(TOKENS, -1) @ router.weight.T
    if hasattr(router, "e_score_correction_bias"):
        return 4 * (scores.sigmoid() + router.e_score_correction_bias)
    return scores + getattr(router, "bias", 0)


def random_tokens(model: Any) -> list[int]:
    """Draws a text, and draws again each token whose routing is within ROUTING_MARGIN of a tie."""
    vocab = model.config.get_text_config().vocab_size
    tokens = torch.randint(vocab, (TOKENS,))
    near_tie = torch.zeros(TOKENS, dtype=torch.bool)

    def mark_near_ties(router: Any, inputs: Any, outputs: Any) -> None:
        chosen = getattr(router, "top_k", None) or router.config.top_k_experts
        best = routing_scores(router, inputs, outputs).topk(chosen + 1).values
        near_tie.logical_or_(best[:, -2] - best[:, -1] < ROUTING_MARGIN)

    for module in model.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_hook(mark_near_ties)
    while True:
        near_tie.fill_(False)
        run(model, tokens.tolist(), "eager")
        if not near_tie.any():
            return tokens.tolist()
        tokens[near_tie] = torch.randint(vocab, (int(near_tie.sum()),))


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
    AttentionMaskInterface.register("f16_kv", eager_mask)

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
