"""Drives llama.cpp through the same `compute` method that the class Rekindle has."""

import ctypes
import time
from dataclasses import dataclass
from typing import Any

import llama_cpp
import numpy as np

from bench.micro.kernels.ours import Sequences
from bench.micro.kernels.to_gguf import TYPES, GgufFiles


@dataclass(frozen=True)
class Settings:
    weights: str = "bf16"
    flash_attention: bool = True
    kv: str = "f16"
    micro_batch: int = 512
    unified_kv: bool = False
    repack: bool = True
    swa_full: bool = False


class LlamaCpp:
    """A context of llama.cpp, through its C API. Only llama_decode is timed."""

    def __init__(
        self, files: GgufFiles, settings: Settings, threads: int, sequences: Sequences
    ) -> None:
        file = files.path(settings.weights)
        model_params = llama_cpp.llama_model_default_params()
        model_params.use_extra_bufts = settings.repack
        self._model = llama_cpp.llama_model_load_from_file(bytes(file), model_params)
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
        params.swa_full = settings.swa_full
        params.no_perf = True
        self._context = llama_cpp.llama_init_from_model(self._model, params)
        if not self._context:
            raise SystemExit(f"llama.cpp refuses {settings}")
        self._batch = llama_cpp.llama_batch_init(params.n_batch, 0, 1)
        # A state or a window cannot be cut back to an earlier position, so it is saved there.
        self._saves = files.has_window or llama_cpp.llama_model_is_hybrid(self._model)
        self._saved: list[Any] = []
        self.top_tokens: list[int] = []  # Of each sequence in each step of the last compute().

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

    def _decode(self) -> None:
        if (status := llama_cpp.llama_decode(self._context, self._batch)) != 0:
            raise SystemExit(f"llama_decode failed with status {status}")
        llama_cpp.llama_synchronize(self._context)

    def _save(self, sequence: int) -> Any:
        size = llama_cpp.llama_state_seq_get_size(self._context, sequence)
        state = (ctypes.c_uint8 * size)()
        llama_cpp.llama_state_seq_get_data(self._context, state, size, sequence)
        return state

    def _restore(self, sequence: int, state: Any) -> None:
        size = len(state)
        if llama_cpp.llama_state_seq_set_data(self._context, state, size, sequence) != size:
            raise SystemExit("llama.cpp cannot restore a sequence")

    def _go_back_to(self, position: int, streams: int) -> None:
        if position == 0 or not self._saves:
            self._saved = []
            memory = llama_cpp.llama_get_memory(self._context)
            for sequence in range(streams):
                llama_cpp.llama_memory_seq_rm(memory, sequence, position, -1)
        elif self._saved:
            for sequence, state in enumerate(self._saved):
                self._restore(sequence, state)
        else:
            self._saved = [self._save(sequence) for sequence in range(streams)]

    def compute(self, sequences: Sequences, begin: int, end: int, slice_tokens: int) -> float:
        """Has the contract of Rekindle.compute."""
        self._go_back_to(begin, len(sequences))
        self.top_tokens = []
        seconds = 0.0
        for position in range(begin, end, slice_tokens):
            self._fill_batch(sequences, position, min(end, position + slice_tokens))
            start = time.perf_counter()
            self._decode()
            seconds += time.perf_counter() - start
            self.top_tokens += self.last_logits(len(sequences)).argmax(axis=1).tolist()
        return seconds

    def copy_first_sequence(self, streams: int) -> None:
        """Gives every other sequence its own copy of the first one's KV."""
        state = self._save(0)
        for sequence in range(1, streams):
            self._restore(sequence, state)

    def last_logits(self, rows: int) -> Any:
        vocab = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self._model))
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), (rows, vocab))

    def logits(self, tokens: list[int]) -> Any:
        """Returns the logits after each token. They are valid until the next call."""
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, 0, -1)
        self._fill_batch([tokens], 0, len(tokens))
        for row in range(len(tokens)):
            self._batch.logits[row] = True
        self._decode()
        return self.last_logits(len(tokens))

    def bits_per_weight(self) -> float:
        size_bytes = llama_cpp.llama_model_size(self._model)
        return 8 * size_bytes / llama_cpp.llama_model_n_params(self._model)

    def shortfalls(self, tokens: list[int]) -> list[float]:
        """Returns how far each token's logit is below the highest of its sequence's last step."""
        logits = self.last_logits(len(tokens))
        return [float(row.max() - row[token]) for row, token in zip(logits, tokens, strict=True)]

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)
