"""Converts, quantizes, optimizes, verifies and packages trained models.

>>> import tensorpress as tp
>>> tp.quantize("hf:HuggingFaceTB/SmolLM2-135M-Instruct", "m.gguf", "Q4_K_M")
>>> tp.open("m.gguf")["blk.0.ffn_up.weight"].numpy()

Each command of the program is a function here, with its options as keywords.
"""

from . import _library
from ._errors import ArgumentError as ArgumentError
from ._errors import Error as Error
from ._errors import FileError as FileError
from ._errors import InputError as InputError
from ._errors import OutOfMemoryError as OutOfMemoryError
from ._errors import TensorpressWarning as TensorpressWarning
from ._errors import UnsupportedError as UnsupportedError
from ._jobs import *  # noqa: F403
from ._model import Model as Model
from ._model import open as open
from ._save import save as save
from ._tensor import Tensor as Tensor

__version__: str = _library.library.tp_version().decode()
