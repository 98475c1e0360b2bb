"""Finds the trained test models, and writes tiny models with random weights."""

import json
import math
import os
import random
import shutil
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path

from tests.harness.program import BINARY, ROOT

TRAINED_MODEL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPERTS_MODEL_ID = "ibm-granite/granite-3.1-1b-a400m-instruct"
TOOLS_MODEL_ID = "ibm-granite/granite-4.0-350m"
# This has a folder for each model family, with random weights and no tokenizer.
FAMILY_CHECKPOINTS = ROOT / "tests/engine/models/data"
# This has a chat template for each format of tool calls.
TOOL_TEMPLATES = ROOT / "tests/frontend/openai/templates"
TINY_WIDTH = 16


def download(model: str = TRAINED_MODEL_ID) -> Path:
    """Returns the folder of a hub model, fetching it if need be. A folder stands for itself."""
    found = subprocess.run([BINARY, "download", model], stdout=subprocess.PIPE, text=True)
    if found.returncode:
        raise SystemExit(found.returncode)
    return Path(found.stdout.strip())


def trained_model_folder() -> Path:
    return Path(os.environ.get("REKINDLE_TEST_MODEL") or download())


def experts_model_folder() -> Path:
    return Path(os.environ.get("REKINDLE_TEST_EXPERTS_MODEL") or download(EXPERTS_MODEL_ID))


def tools_model_folder() -> Path:
    return Path(os.environ.get("REKINDLE_TEST_TOOLS_MODEL") or download(TOOLS_MODEL_ID))


def edit_json(file: Path, **fields: object) -> None:
    file.write_text(json.dumps(json.loads(file.read_bytes()) | fields))


def files_of(folder: Path | str) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def plain_tokenizer(tokens: Iterable[str]) -> str:
    """Returns the text of a tokenizer.json that has these tokens, in order, and no merges."""
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    vocab = {token: number for number, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    return json.dumps({"model": model, "pre_tokenizer": as_bytes, "decoder": as_bytes})


def with_template(model: Path, folder: Path, template: str) -> Path:
    """Makes `folder` a model that has the files of `model` and another chat template."""
    folder.mkdir(exist_ok=True)
    for file in model.iterdir():
        (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_text(template)
    return folder


def _write_weights(file: Path, shapes: dict[str, list[int]]) -> None:
    draw = random.Random(0)
    header, data = {}, bytearray()
    for name, shape in shapes.items():
        values = [draw.uniform(-0.5, 0.5) for _ in range(math.prod(shape))]
        start = len(data)
        data += struct.pack(f"<{len(values)}e", *values)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_tiny_model(
    folder: Path,
    tokenizer_from: Path,
    context_tokens: int = 2048,
    layers: int = 1,
    heads: int = 1,
    head_size: int = TINY_WIDTH,
    width: int = TINY_WIDTH,
) -> Path:
    """Writes a Llama with random weights and another model's tokenizer, and returns `folder`.

    It starts and answers in milliseconds. By default a block of its KV takes 4 KiB, the least that
    any model's can. The weights are the same on every call, and the stored caches of
    tests/e2e/cache/released depend on that.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer_from / name, folder / name)
    vocab = json.loads((tokenizer_from / "config.json").read_bytes())["vocab_size"]
    config = {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "head_dim": head_size,
        "hidden_size": width,
        "intermediate_size": width,
        "vocab_size": vocab,
        "max_position_embeddings": context_tokens,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "eos_token_id": 2,
    }
    (folder / "config.json").write_text(json.dumps(config))
    layer_shapes = {
        "input_layernorm": [width],
        "post_attention_layernorm": [width],
        **{f"self_attn.{part}_proj": [heads * head_size, width] for part in "qkv"},
        "self_attn.o_proj": [width, heads * head_size],
        **{f"mlp.{part}_proj": [width, width] for part in ("gate", "up", "down")},
    }
    shapes = {
        f"model.layers.{layer}.{name}.weight": shape
        for layer in range(layers)
        for name, shape in layer_shapes.items()
    }
    shapes |= {"model.embed_tokens.weight": [vocab, width], "model.norm.weight": [width]}
    _write_weights(folder / "model.safetensors", shapes)
    return folder


def write_tiny_mistral(folder: Path, tokenizer_from: Path) -> Path:
    """Writes the model of write_tiny_model() as a Mistral with a sliding window of 128 tokens."""
    write_tiny_model(folder, tokenizer_from)
    edit_json(
        folder / "config.json", model_type="mistral", sliding_window=128, num_key_value_heads=1
    )
    return folder
