"""Converts a Hugging Face folder to GGUF files without a tokenizer, and caches them."""

import ctypes
import hashlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import safetensors

from bench.micro.kernels.workloads import read_config

TYPES = {"f16": gguf.GGMLQuantizationType.F16, "bf16": gguf.GGMLQuantizationType.BF16}
QUANTIZED_TYPES = {
    "q8_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0,
    "q4_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
}


def read_tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    for file in sorted(folder.glob("*.safetensors")):
        for name, tensor in sorted(safetensors.deserialize(file.read_bytes())):
            rows = np.frombuffer(tensor["data"], np.uint8).reshape(*tensor["shape"][:-1], -1)
            values = gguf.dequantize(rows, gguf.GGMLQuantizationType[tensor["dtype"]])
            if name.endswith("block_sparse_moe.input_linear.weight"):
                # llama.cpp holds the experts' gates apart, and knows them by Mixtral's names.
                for part, half in zip(("w1", "w3"), np.split(values, 2, axis=1), strict=True):
                    yield name.replace("input_linear", f"experts.{part}"), half.copy()
            else:
                yield name, values


def describe(writer: Any, config: dict[str, Any]) -> None:
    writer.add_tokenizer_model("none")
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
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(out, config["model_type"])
    describe(writer, config)
    for name, values in read_tensors(folder):
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp turns neighbouring elements; transformers turns a head's two halves.
            halves = values.reshape(-1, 2, config["head_dim"] // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        # llama.cpp's own converter also leaves vectors and routers in F32.
        is_matrix = values.ndim > 1 and "router" not in name
        kind = TYPES[weights] if is_matrix else gguf.GGMLQuantizationType.F32
        new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(new_name, gguf.quantize(values, kind), raw_dtype=kind)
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
    """One model's files. They are made anew when the model, this file or llama.cpp changes."""

    def __init__(self, model: Path, cache: Path) -> None:
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama_cpp.llama_backend_init()
        sources = [model / "config.json", *sorted(model.glob("*.safetensors"))]
        versions = [(file.resolve(), file.stat().st_mtime_ns) for file in sources]
        key = repr((versions, Path(__file__).read_text(), llama_cpp.__version__))
        self.folder = cache / hashlib.sha256(key.encode()).hexdigest()[:16]
        self.folder.mkdir(parents=True, exist_ok=True)
        self._model = model

    def path(self, weights: str) -> Path:
        file = self.folder / f"{weights}.gguf"
        if not file.exists():
            print(f"Writing {file}", file=sys.stderr)
            partial = file.with_suffix(".partial")
            if weights in TYPES:
                convert(self._model, weights, partial)
            else:
                quantize(self.path("bf16"), weights, partial)
            partial.rename(file)
            os.sync()  # Otherwise, writing the file back would compete with the first workload.
        return file
