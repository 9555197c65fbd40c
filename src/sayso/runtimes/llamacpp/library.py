"""The only file that calls libllama. It aborts on a bad argument, so callers check theirs."""

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp
import numpy as np

from sayso.errors import EngineError, ModelError
from sayso.runtimes.protocol import Rows

_api: Any = llama_cpp
_ERROR_LEVEL = 4
_recent_errors: deque[str] = deque(maxlen=8)
# Each context has threads of its own, so models take turns instead of fighting over the cores.
_turn = threading.Lock()


def _on_log(level: int, text: bytes, _: Any) -> None:
    if level == _ERROR_LEVEL:
        _recent_errors.append(text.decode(errors="replace").strip())


_log_callback = _api.llama_log_callback(_on_log)
_api.llama_log_set(_log_callback, None)
_api.llama_backend_init()


def _first_error() -> str:
    cause = _recent_errors[0] if _recent_errors else "it gave no reason"
    return cause.rpartition("error loading model: ")[2].partition("\n")[0].rstrip(".")


def has_gpu() -> bool:
    return bool(_api.llama_supports_gpu_offload())


class LlamaModel:
    def __init__(self, path: Path, gpu_layers: int) -> None:
        parameters = _api.llama_model_default_params()
        parameters.n_gpu_layers = gpu_layers
        _recent_errors.clear()
        self.handle = _api.llama_model_load_from_file(bytes(path), parameters)
        if not self.handle:
            raise ModelError(f"libllama cannot load {path}: {_first_error()}.")
        weakref.finalize(self, _api.llama_model_free, self.handle).atexit = False
        if _api.llama_model_has_encoder(self.handle) or _api.llama_model_is_diffusion(self.handle):
            raise ModelError("Encoder-decoder and diffusion models are not supported.")
        self._vocabulary = _api.llama_model_get_vocab(self.handle)
        self.vocabulary_size: int = _api.llama_vocab_n_tokens(self._vocabulary)
        if not _api.llama_vocab_type(self._vocabulary):
            raise ModelError(f"{path} has no vocabulary.")
        self.width: int = _api.llama_model_n_embd_out(self.handle)
        self.trained_context: int = _api.llama_model_n_ctx_train(self.handle)
        self.is_recurrent = bool(_api.llama_model_is_recurrent(self.handle))
        self.has_state = self.is_recurrent or bool(_api.llama_model_is_hybrid(self.handle))

    def tokenize(self, data: bytes) -> list[int]:
        ids = (ctypes.c_int32 * (2 * len(data) + 8))()
        count = _api.llama_tokenize(self._vocabulary, data, len(data), ids, len(ids), False, False)
        if count < 0:
            raise EngineError("libllama made more tokens of a text than it has room for.")
        return list(ids[:count])

    def pieces(self) -> list[bytes]:
        buffer, pieces = ctypes.create_string_buffer(1024), []
        for token in range(self.vocabulary_size):
            size = _api.llama_token_to_piece(self._vocabulary, token, buffer, len(buffer), 0, True)
            pieces.append(ctypes.string_at(buffer, max(size, 0)))
        return pieces

    def tokens_with(self, attribute: str) -> list[int]:
        mask = getattr(_api, f"LLAMA_TOKEN_ATTR_{attribute}")
        tokens = range(self.vocabulary_size)
        return [id for id in tokens if _api.llama_vocab_get_attr(self._vocabulary, id) & mask]

    def ends(self) -> list[int]:
        tokens = range(self.vocabulary_size)
        return [id for id in tokens if _api.llama_vocab_is_eog(self._vocabulary, id)]

    def named(self, role: str) -> int:
        """Negative if there is no such token."""
        return int(getattr(_api, f"llama_vocab_{role}")(self._vocabulary))

    def adds(self, role: str) -> bool:
        return bool(getattr(_api, f"llama_vocab_get_add_{role}")(self._vocabulary))


class Run(NamedTuple):
    """Consecutive tokens of one sequence."""

    sequence: int
    start: int
    tokens: Sequence[int]
    outputs: int


class LlamaContext:
    def __init__(
        self, model: LlamaModel, *, cells: int, sequences: int, max_rows: int, threads: int
    ) -> None:
        parameters = _api.llama_context_default_params()
        parameters.n_ctx, parameters.n_seq_max = cells, sequences
        parameters.n_batch = parameters.n_ubatch = max_rows
        parameters.n_threads = parameters.n_threads_batch = threads
        parameters.pooling_type = _api.LLAMA_POOLING_TYPE_NONE
        # One pool of cells, with none dropped, so that any prefix can be shared.
        parameters.kv_unified = parameters.swa_full = True
        _recent_errors.clear()
        self._model = model
        self._handle = _api.llama_init_from_model(model.handle, parameters)
        if not self._handle:
            raise ModelError(f"libllama cannot make a context: {_first_error()}.")
        self._memory = _api.llama_get_memory(self._handle)
        self._batch = _api.llama_batch_init(max_rows, 0, 1)
        weakref.finalize(self, _free, self._handle, self._batch, model).atexit = False
        self._tokens, self._positions, self._wanted, counts = (
            np.ctypeslib.as_array(field, (max_rows,))
            for field in (
                self._batch.token,
                self._batch.pos,
                self._batch.logits,
                self._batch.n_seq_id,
            )
        )
        counts[:] = 1
        self._gives_states = False

    def compute(self, runs: Sequence[Run], states: bool) -> list[Rows]:
        if states != self._gives_states:
            _api.llama_set_embeddings(self._handle, states)
            self._gives_states = states
        ends, row = [], 0
        for sequence, start, tokens, outputs in runs:
            end = row + len(tokens)
            self._tokens[row:end] = tokens
            self._positions[row:end] = range(start, start + len(tokens))
            self._wanted[row:end] = states
            self._wanted[end - outputs : end] = True
            for index in range(row, end):
                self._batch.seq_id[index][0] = sequence
            ends.append(row := end)
        self._batch.n_tokens = row
        with _turn:
            _recent_errors.clear()
            if status := _api.llama_decode(self._handle, self._batch):
                raise RuntimeError(f"llama_decode returned {status}: {_first_error()}")
            _api.llama_synchronize(self._handle)

        width = self._model.width if states else self._model.vocabulary_size
        fetch = _api.llama_get_embeddings_ith if states else _api.llama_get_logits_ith
        results = [np.empty((run.outputs, width), np.float32) for run in runs]
        for rows, end in zip(results, ends, strict=True):
            for index, target in enumerate(rows, end - len(rows)):
                ctypes.memmove(target.ctypes.data, fetch(self._handle, index), target.nbytes)
        return results

    def truncate(self, sequence: int, length: int) -> None:
        if self._memory:
            _api.llama_memory_seq_rm(self._memory, sequence, length or -1, -1)

    def copy(self, source: int, target: int, length: int = -1) -> None:
        """Share the source's first cells, or by default everything that it has."""
        if source != target:
            self.truncate(target, 0)
            _api.llama_memory_seq_cp(self._memory, source, target, -1, length)


def _free(context: Any, batch: Any, model: LlamaModel) -> None:
    """The model is an argument only so that it outlives its context."""
    _api.llama_batch_free(batch)
    _api.llama_free(context)
