"""The Python package of the build under test, as `tp`."""

import importlib
import sys

import pytest

from .program import PROGRAM, SANITIZED

if SANITIZED:
    pytest.skip("Python cannot load a library that was built with sanitizers", allow_module_level=True)

FOLDER = PROGRAM.parent / "python"
sys.path.insert(0, str(FOLDER))
tp = importlib.import_module("tensorpress")


def script(text, *arguments):
    """The argument vector that runs `text` with `tp` and `sys` imported."""
    start = f"import sys; sys.path.insert(0, {str(FOLDER)!r}); import tensorpress as tp\n"
    return [sys.executable, "-c", start + text, *map(str, arguments)]
