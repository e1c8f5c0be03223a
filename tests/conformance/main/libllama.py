"""llama.cpp's library, for what its programs do not print: all logits, and many tokenizations at once.

The structures follow llama.h of the pinned build. Of the parameters, only the leading fields are spelt out.
"""

import ctypes as c
import functools
import sys
from pathlib import Path

import numpy as np

from support import THREADS


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


pointer, i32 = c.c_void_p, c.c_int32
ModelParameters = structure(before=pointer * 8, vocab_only=c.c_bool, rest=c.c_bool * 7)
ContextParameters = structure(
    n_ctx=i32, n_batch=i32, n_ubatch=i32, n_seq_max=i32, n_rs_seq=i32, n_threads=i32, n_threads_batch=i32,
    ctx_type=i32, rope_scaling_type=i32, pooling_type=i32, attention_type=i32, flash_attn_type=i32,
    rope=c.c_float * 8, cb_eval=pointer * 2, type_k=i32, type_v=i32, abort=pointer * 2,
    embeddings=c.c_bool, flags=c.c_bool * 5, samplers=pointer * 2,
)  # fmt: skip
Batch = structure(n_tokens=i32, token=pointer, unused=pointer * 4, logits=pointer)
LogFunction = c.CFUNCTYPE(None, c.c_int, c.c_char_p, pointer)

SIGNATURES = {
    "log_set": (None, LogFunction, pointer),
    "model_default_params": (ModelParameters,),
    "context_default_params": (ContextParameters,),
    "model_load_from_file": (pointer, c.c_char_p, ModelParameters),
    "model_free": (None, pointer),
    "model_get_vocab": (pointer, pointer),
    "model_n_embd_inp": (i32, pointer),
    "model_n_embd_out": (i32, pointer),
    "model_n_cls_out": (i32, pointer),
    "vocab_n_tokens": (i32, pointer),
    "vocab_is_eog": (c.c_bool, pointer, i32),
    "tokenize": (i32, pointer, c.c_char_p, i32, pointer, i32, c.c_bool, c.c_bool),
    "init_from_model": (pointer, pointer, ContextParameters),
    "free": (None, pointer),
    "adapter_lora_init": (pointer, pointer, c.c_char_p),
    "set_adapters_lora": (i32, pointer, pointer, c.c_size_t, pointer),
    "model_has_encoder": (c.c_bool, pointer),
    "model_has_decoder": (c.c_bool, pointer),
    "encode": (i32, pointer, Batch),
    "decode": (i32, pointer, Batch),
    "get_logits": (c.POINTER(c.c_float), pointer),
    "get_embeddings": (c.POINTER(c.c_float), pointer),
    "get_embeddings_seq": (c.POINTER(c.c_float), pointer, i32),
}

log = []
record = LogFunction(lambda _level, text, _user: log.append(text.decode(errors="replace")))


def load(prefix, signatures):
    library = c.CDLL(str(Path(sys.prefix) / "lib" / f"lib{prefix}.so"))
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, f"{prefix}_{name}")
        function.restype, function.argtypes = result, arguments
    return library


@functools.cache
def _library():
    library = load("llama", SIGNATURES)
    library.llama_log_set(record, None)
    library.llama_backend_init()
    return library


class Model:
    """A loaded GGUF file, for use in a `with` statement."""

    def __init__(self, path, vocab_only=False):
        self.lib = _library()
        parameters = self.lib.llama_model_default_params()
        parameters.vocab_only = vocab_only
        log.clear()
        self.model = self.lib.llama_model_load_from_file(bytes(path), parameters)
        assert self.model, f"llama.cpp does not load {path}:\n{''.join(log[-4:])}"
        self.vocab = self.lib.llama_model_get_vocab(self.model)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lib.llama_model_free(self.model)

    def tokenize(self, text):
        """With the BOS and EOS that the file asks for, and special tokens recognised."""
        data = text.encode()
        ids = np.empty(len(data) * 3 + 8, np.int32)
        count = self.lib.llama_tokenize(self.vocab, data, len(data), ids.ctypes.data, len(ids), True, True)
        return ids[:count].tolist()

    def _run(self, ids, read, context=256, embeddings=False, adapter=None):
        parameters = self.lib.llama_context_default_params()
        parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = context
        parameters.n_threads = parameters.n_threads_batch = THREADS
        parameters.flash_attn_type = parameters.type_k = parameters.type_v = 0  # all in float32
        parameters.embeddings = embeddings
        state = self.lib.llama_init_from_model(self.model, parameters)
        assert state, "".join(log[-4:])
        try:
            if adapter:
                loaded = pointer(self.lib.llama_adapter_lora_init(self.model, bytes(adapter)))
                assert loaded, "".join(log[-4:])
                self.lib.llama_set_adapters_lora(state, c.byref(loaded), 1, c.byref(c.c_float(1)))
            tokens, wanted = np.array(ids, np.int32), np.ones(len(ids), np.int8)
            batch = Batch(n_tokens=len(ids), token=tokens.ctypes.data, logits=wanted.ctypes.data)
            if self.lib.llama_model_has_encoder(self.model):
                assert self.lib.llama_encode(state, batch) == 0, "".join(log[-4:])
            if self.lib.llama_model_has_decoder(self.model):
                assert self.lib.llama_decode(state, batch) == 0, "".join(log[-4:])
            return read(state).copy()
        finally:
            self.lib.llama_free(state)

    def logits(self, ids, **options):
        """[tokens, vocabulary]"""
        shape = (len(ids), self.lib.llama_vocab_n_tokens(self.vocab))
        return self._run(
            ids, lambda state: np.ctypeslib.as_array(self.lib.llama_get_logits(state), shape), **options
        )

    def scores(self, ids):
        """[labels], of a classifier."""
        return self.embeddings(ids, self.lib.llama_model_n_cls_out(self.model))

    def embeddings(self, ids, width=None):
        """[width] if the file names a pooling, else [tokens, width]."""
        width = width or self.lib.llama_model_n_embd_out(self.model)

        def read(state):
            pooled = self.lib.llama_get_embeddings_seq(state, 0)
            if pooled:
                return np.ctypeslib.as_array(pooled, (width,))
            return np.ctypeslib.as_array(self.lib.llama_get_embeddings(state), (len(ids), width))

        return self._run(ids, read, embeddings=True)
