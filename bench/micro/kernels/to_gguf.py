"""Converts a Hugging Face folder to GGUF files without a tokenizer, and caches them."""

import ctypes
import hashlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

from bench.micro.kernels import gguf_hybrids
from bench.micro.kernels.workloads import read_config

TYPES = {"f16": gguf.GGMLQuantizationType.F16, "bf16": gguf.GGMLQuantizationType.BF16}
QUANTIZED_TYPES = {
    "q8_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0,
    "q4_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
}


# llama.cpp's own converter also leaves these in F32, like every vector.
UNROUNDED = ("ffn_gate_inp", "ssm_conv1d", "ssm_norm", ".bias")


def read_tensor(data: Any, entry: dict[str, Any]) -> Any:
    stored = np.asarray(data[slice(*entry["data_offsets"])])
    if entry["dtype"] == "BF16":
        values = np.left_shift(stored.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    elif entry["dtype"] == "U8":
        values = stored
    else:
        values = stored.view({"F16": np.float16, "F32": np.float32}[entry["dtype"]]).astype("f4")
    return values.reshape(entry["shape"])


def open_tensors(folder: Path) -> dict[str, Callable[[], Any]]:
    """Returns a function for each tensor, which reads it as F32 unless it is made of bytes."""
    readers: dict[str, Callable[[], Any]] = {}
    for file in sorted(folder.glob("*.safetensors")):
        content = np.memmap(file, mode="r")
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        for name, entry in sorted(json.loads(content[8:start].tobytes()).items()):
            if name != "__metadata__":
                readers[name] = partial(read_tensor, content[start:], entry)
    return readers


def llama_tensors(
    config: dict[str, Any], stored: dict[str, Callable[[], Any]]
) -> Iterator[tuple[str, Any]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, read in stored.items():
        values = read()
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp turns neighbouring elements; transformers turns a head's two halves.
            halves = values.reshape(-1, 2, config["head_dim"] // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        parts = {name: values}
        if name.endswith("block_sparse_moe.input_linear.weight"):
            # llama.cpp holds the experts' gates apart, and knows them by Mixtral's names.
            halves = zip(("experts.w1", "experts.w3"), np.split(values, 2, axis=1), strict=True)
            parts = {name.replace("input_linear", part): half for part, half in halves}
        for part, values in parts.items():
            yield names.get_name(part, try_suffixes=(".weight", ".bias")), values


def encode(name: str, values: Any, weights: str) -> tuple[Any, Any]:
    """Returns a tensor's content in the file, and its type."""
    values = np.ascontiguousarray(values)
    if values.dtype == np.uint8:
        return values, gguf.GGMLQuantizationType.MXFP4
    if values.ndim == 1 or values.shape[-1] == 1 or any(part in name for part in UNROUNDED):
        return values, gguf.GGMLQuantizationType.F32
    halves = values.view(np.uint16)
    if weights == "bf16" and not halves[..., ::2].any():  # There is nothing to round.
        return halves[..., 1::2].copy().view(np.uint8), TYPES[weights]
    return gguf.quantize(values, TYPES[weights]), TYPES[weights]


def describe(writer: Any, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if config["model_type"] != "llama":
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    if config["model_type"] == "granitemoe":
        writer.add_expert_count(config["num_local_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])


def convert(folder: Path, weights: str, out: Path) -> None:
    config = read_config(folder)
    if hybrid := gguf_hybrids.HYBRIDS.get(config["model_type"]):
        architecture, settings = hybrid.describe(config)
        writer = gguf.GGUFWriter(out, architecture)
        for key, value in settings.items():
            kind = gguf.GGUFValueType
            value_type = kind.UINT32 if type(value) is int else kind.get_type(value)
            writer.add_key_value(f"{architecture}.{key}", value, value_type)
        tensors = gguf_hybrids.hybrid_tensors(config, open_tensors(folder))
    else:
        writer = gguf.GGUFWriter(out, config["model_type"])
        describe(writer, config)
        tensors = llama_tensors(config, open_tensors(folder))
    writer.add_tokenizer_model("none")
    for name, values in tensors:
        content, content_type = encode(name, values, weights)
        writer.add_tensor(name, content, raw_dtype=content_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, weights: str, out: Path) -> None:
    """Does what llama-quantize does by default, so some tables keep more bits than `weights`."""
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = QUANTIZED_TYPES[weights]
    if llama_cpp.llama_model_quantize(bytes(source), bytes(out), ctypes.byref(params)) != 0:
        raise SystemExit(f"llama.cpp cannot quantise {source} to {weights}")


class GgufFiles:
    """One model's files. They are made anew when the model, this code or llama.cpp changes."""

    def __init__(self, model: Path, cache: Path) -> None:
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama_cpp.llama_backend_init()
        sources = [model / "config.json", *sorted(model.glob("*.safetensors"))]
        versions = [(file.resolve(), file.stat().st_mtime_ns) for file in sources]
        code = [Path(file).read_text() for file in (__file__, gguf_hybrids.__file__)]
        key = repr((versions, code, llama_cpp.__version__))
        self.folder = cache / hashlib.sha256(key.encode()).hexdigest()[:16]
        self.folder.mkdir(parents=True, exist_ok=True)
        self.has_window = "sliding_attention" in read_config(model).get("layer_types", [])
        self._model = model

    def path(self, weights: str) -> Path:
        file = self.folder / f"{weights}.gguf"
        if not file.exists():
            print(f"Writing {file}", file=sys.stderr)
            unfinished = file.with_suffix(".partial")
            if weights in TYPES:
                convert(self._model, weights, unfinished)
            else:
                quantize(self.path("bf16"), weights, unfinished)
            unfinished.rename(file)
            os.sync()  # Otherwise, writing the file back would compete with the first workload.
        return file
