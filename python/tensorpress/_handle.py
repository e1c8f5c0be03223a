"""The life of a tp_model."""

import ctypes
import weakref

from ._library import library


class Handle:
    """Frees the model once nothing refers to it, so no tensor can outlive its model."""

    def __init__(self) -> None:
        self.pointer = ctypes.c_void_p()
        self.borrowed: list[object] = []  # what must outlive the model
        weakref.finalize(self, _free, self.pointer, self.borrowed).atexit = False


def _free(pointer: ctypes.c_void_p, _borrowed: list[object]) -> None:
    library.tp_model_free(pointer)
