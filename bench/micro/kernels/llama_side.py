"""Drives llama.cpp through the same `compute` method that the class Rekindle has."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

import llama_cpp
import numpy as np

from bench.micro.kernels.ours import Sequences
from bench.micro.kernels.to_gguf import TYPES


@dataclass(frozen=True)
class Settings:
    weights: str = "bf16"
    flash_attention: bool = True
    kv: str = "f16"
    micro_batch: int = 512
    unified_kv: bool = False


class LlamaCpp:
    """A context of llama.cpp, through its C API. Only llama_decode is timed."""

    def __init__(self, file: Path, settings: Settings, threads: int, sequences: Sequences) -> None:
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama_cpp.llama_backend_init()
        self._model = llama_cpp.llama_model_load_from_file(
            bytes(file), llama_cpp.llama_model_default_params()
        )
        if not self._model:
            raise SystemExit(f"llama.cpp cannot load {file}")
        params = llama_cpp.llama_context_default_params()
        params.n_seq_max = len(sequences)
        params.n_ctx = params.n_batch = len(sequences) * -(-len(sequences[0]) // 256) * 256
        params.n_ubatch = settings.micro_batch
        params.n_threads = params.n_threads_batch = threads
        params.flash_attn_type = int(settings.flash_attention)
        params.type_k = params.type_v = int(TYPES[settings.kv])
        params.kv_unified = settings.unified_kv
        params.no_perf = True
        self._context = llama_cpp.llama_init_from_model(self._model, params)
        if not self._context:
            raise SystemExit(f"llama.cpp refuses {settings}")
        self._batch = llama_cpp.llama_batch_init(params.n_batch, 0, 1)

    def _fill_batch(self, sequences: Sequences, begin: int, end: int) -> None:
        batch = self._batch
        batch.n_tokens = len(sequences) * (end - begin)
        for row in range(batch.n_tokens):
            sequence, offset = divmod(row, end - begin)
            batch.token[row] = sequences[sequence][begin + offset]
            batch.pos[row] = begin + offset
            batch.n_seq_id[row] = 1
            batch.seq_id[row][0] = sequence
            batch.logits[row] = begin + offset == end - 1

    def compute(self, sequences: Sequences, begin: int, end: int, slice_tokens: int) -> float:
        """Has the contract of Rekindle.compute."""
        for sequence in range(len(sequences)):
            memory = llama_cpp.llama_get_memory(self._context)
            llama_cpp.llama_memory_seq_rm(memory, sequence, begin, -1)
        seconds = 0.0
        for position in range(begin, end, slice_tokens):
            self._fill_batch(sequences, position, min(end, position + slice_tokens))
            start = time.perf_counter()
            status = llama_cpp.llama_decode(self._context, self._batch)
            llama_cpp.llama_synchronize(self._context)
            seconds += time.perf_counter() - start
            if status != 0:
                raise SystemExit(f"llama_decode failed with status {status}")
        return seconds

    def shortfalls(self, tokens: list[int]) -> list[float]:
        """Returns how far each token's logit is below the highest of its sequence's last step."""
        vocab = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self._model))
        pointer = llama_cpp.llama_get_logits(self._context)
        logits = np.ctypeslib.as_array(pointer, (len(tokens), vocab))
        return [float(row.max() - row[token]) for row, token in zip(logits, tokens, strict=True)]

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)
