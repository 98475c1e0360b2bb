"""Makes the tiny quantised models in tests/engine/weights/data, each with its golden.json.

Needs `pip install torch transformers llmcompressor auto-round gptqmodel nvidia-modelopt`, and no
GPU. One model needs an older library, in the folder that OLD_COMPRESSED_TENSORS names:

    pip install --no-deps --target "$OLD_COMPRESSED_TENSORS" compressed-tensors==0.12.2
    python -m scripts.goldens.quantized [NAME...]

The tests only read what this writes.
"""

import argparse
import hashlib
import json
import multiprocessing
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from scripts.goldens.logits import randomize
from scripts.goldens.quantized_models import (
    DENSE,
    FAMILIES,
    HYBRID_FAMILIES,
    TINY_MODELS,
    TinyModel,
)

DATA = Path(__file__).resolve().parents[2] / "tests/engine/weights/data"
KEPT_FILES = ["config.json", "hf_quant_config.json", "quantize_config.json", "model.safetensors"]
POSITIONS = [0, 1, 9, 23]


def save_source(tiny: TinyModel, folder: Path) -> None:
    """Writes a 16-bit model whose scales vary, with the tokenizer that some tools insist on."""
    config = transformers.AutoConfig.for_model(tiny.family, **FAMILIES[tiny.family] | tiny.config)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for tensor in model.parameters():
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(std=tensor.shape[-1] ** -0.5)
    if tiny.family in HYBRID_FAMILIES:
        randomize(model)
    # Some tools turn F16 into BF16 on a CPU, so the values must be exact in both.
    model.bfloat16().to(getattr(torch, tiny.dtype)).save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"t{id}": id for id in range(DENSE["vocab_size"])}, "t0")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="t0", eos_token="t2"
    ).save_pretrained(folder)


def matrices(model: Any) -> dict[str, list[Any]]:
    """Groups the model's matrices as Rekindle joins them."""
    joined: dict[str, list[Any]] = {}
    for name, tensor in model.named_parameters():
        if tensor.dim() == 1:
            continue
        words = name.removeprefix("model.").removeprefix("layers.").removesuffix(".weight")
        layer, last = words.split(".")[0], words.split(".")[-1].removesuffix("_proj")
        last = dict.fromkeys("qkv", "qkv").get(last, last)
        last = "gate_up" if words.endswith(("gate_proj", "up_proj")) else last
        joined.setdefault(f"{layer}.{last}", []).append(tensor)
    return joined


def write_golden(tiny: TinyModel, model: Any, path: Path) -> None:
    hashes = []
    model.requires_grad_(False)
    for name, parts in ({} if tiny.family in HYBRID_FAMILIES else matrices(model)).items():
        if name in tiny.widened:
            for part in parts:
                part.copy_(part.to(getattr(torch, tiny.dtype)))
        # Adding zero turns a negative zero into a positive one.
        hashes.append(hashlib.sha256((torch.cat(parts) + 0).numpy().tobytes()).hexdigest()[:16])
    tokens = torch.randint(DENSE["vocab_size"], (1, POSITIONS[-1] + 1))
    logits = model(tokens).logits[0, POSITIONS]
    golden = {
        "matrix_hashes": sorted(hashes),
        "tokens": tokens[0].tolist(),
        "positions": POSITIONS,
        "logits": [[round(logit, 6) for logit in row] for row in logits.tolist()],
    }
    path.write_text(json.dumps(golden, separators=(",", ":")) + "\n")


def make(tiny: TinyModel) -> None:
    torch.manual_seed(sum(tiny.name.encode()))
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "source"), Path(scratch, "out")
        save_source(tiny, source)
        model = tiny.quantize(source, out)
        folder = DATA / tiny.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for path in out.rglob("*"):
            if path.name in KEPT_FILES:
                shutil.copyfile(path, folder / path.name)
    write_golden(tiny, model, folder / "golden.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the models to make, if not all")
    names = parser.parse_args().names
    # Tools change the classes of transformers, so each model gets a process of its own.
    for tiny in TINY_MODELS:
        if not names or tiny.name in names:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                process.submit(make, tiny).result()


if __name__ == "__main__":
    main()
