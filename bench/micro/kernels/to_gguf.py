"""Converts a Llama-architecture Hugging Face folder to a 16-bit GGUF file without a tokenizer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors

from bench.micro.kernels.workloads import read_config

TYPES = {"f16": gguf.GGMLQuantizationType.F16, "bf16": gguf.GGMLQuantizationType.BF16}


def read_tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    for file in sorted(folder.glob("*.safetensors")):
        for name, tensor in sorted(safetensors.deserialize(file.read_bytes())):
            rows = np.frombuffer(tensor["data"], np.uint8).reshape(*tensor["shape"][:-1], -1)
            yield name, gguf.dequantize(rows, gguf.GGMLQuantizationType[tensor["dtype"]])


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


def convert(folder: Path, weights: str, out: Path) -> None:
    config = read_config(folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(out, "llama")
    describe(writer, config)
    for name, values in read_tensors(folder):
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp turns neighbouring elements; transformers turns a head's two halves.
            halves = values.reshape(-1, 2, config["head_dim"] // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        kind = TYPES[weights] if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(new_name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
