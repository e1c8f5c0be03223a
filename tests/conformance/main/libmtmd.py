"""llama.cpp's library for images, which turns one into the embeddings that the text model reads."""

import ctypes as c
import functools

import numpy as np
from libllama import LogFunction, i32, load, log, pointer, record, structure

from support import THREADS

Parameters = structure(
    use_gpu=c.c_bool, print_timings=c.c_bool, n_threads=i32, markers=pointer * 2, flash_attn_type=i32,
    warmup=c.c_bool, image_min_tokens=i32, image_max_tokens=i32, cb_eval=pointer * 2,
)  # fmt: skip
Text = structure(text=c.c_char_p, add_special=c.c_bool, parse_special=c.c_bool)
IMAGE_CHUNK = 1
M_PERTURB = -6

SIGNATURES = {
    "log_set": (None, LogFunction, pointer),
    "default_marker": (c.c_char_p,),
    "context_params_default": (Parameters,),
    "init_from_file": (pointer, c.c_char_p, pointer, Parameters),
    "free": (None, pointer),
    "bitmap_init": (pointer, i32, i32, c.c_char_p),
    "bitmap_free": (None, pointer),
    "input_chunks_init": (pointer,),
    "input_chunks_free": (None, pointer),
    "input_chunks_size": (c.c_size_t, pointer),
    "input_chunks_get": (pointer, pointer, c.c_size_t),
    "input_chunk_get_type": (i32, pointer),
    "input_chunk_get_n_tokens": (c.c_size_t, pointer),
    "tokenize": (i32, pointer, pointer, c.POINTER(Text), c.POINTER(pointer), c.c_size_t),
    "encode_chunk": (i32, pointer, pointer),
    "get_output_embd": (c.POINTER(c.c_float), pointer),
}


@functools.cache
def _library():
    library = load("mtmd", SIGNATURES)
    library.mtmd_log_set(record, None)
    return library


def image_features(text_model, projector, image):
    """[tokens, width] for each piece that llama.cpp makes of `image`, which is [height, width, 3] bytes."""
    lib = _library()
    parameters = lib.mtmd_context_params_default()
    parameters.use_gpu = parameters.print_timings = parameters.warmup = False
    parameters.n_threads, parameters.flash_attn_type = THREADS, 0
    state = lib.mtmd_init_from_file(bytes(projector), text_model.model, parameters)
    assert state, f"llama.cpp does not load {projector}:\n{''.join(log[-4:])}"
    bitmap = pointer(lib.mtmd_bitmap_init(image.shape[1], image.shape[0], image.tobytes()))
    chunks = lib.mtmd_input_chunks_init()
    width = text_model.lib.llama_model_n_embd_inp(text_model.model)

    def encode(chunk):
        assert lib.mtmd_encode_chunk(state, chunk) == 0, "".join(log[-4:])
        shape = (lib.mtmd_input_chunk_get_n_tokens(chunk), width)
        return np.ctypeslib.as_array(lib.mtmd_get_output_embd(state), shape).copy()

    try:
        # Pixtral's graph clears fresh memory by multiplying it by 0, which keeps a NaN.
        # This has malloc give zeros.
        c.CDLL(None).mallopt(M_PERTURB, 0xFF)
        assert lib.mtmd_tokenize(state, chunks, Text(lib.mtmd_default_marker()), bitmap, 1) == 0
        pieces = [lib.mtmd_input_chunks_get(chunks, i) for i in range(lib.mtmd_input_chunks_size(chunks))]
        return [encode(piece) for piece in pieces if lib.mtmd_input_chunk_get_type(piece) == IMAGE_CHUNK]
    finally:
        c.CDLL(None).mallopt(M_PERTURB, 0)
        lib.mtmd_input_chunks_free(chunks)
        lib.mtmd_bitmap_free(bitmap)
        lib.mtmd_free(state)
