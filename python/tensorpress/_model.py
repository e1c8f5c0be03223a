"""Opening a model of any format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from ._context import Context
from ._handle import Handle
from ._library import Text, argument_to_c, call, from_c, library, to_c, tp_open_options
from ._metadata import from_value
from ._progress import Progress
from ._tensor import Tensor


class Model(Mapping[str, Tensor]):
    """The tensors of a model by name, in the file's order. open() makes one."""

    __module__ = "tensorpress"

    def __init__(self, handle: Handle) -> None:
        self.format: str = from_c(library.tp_model_format(handle.pointer))
        count = library.tp_model_tensor_count(handle.pointer)
        tensors = (Tensor(handle, library.tp_model_tensor(handle.pointer, i)) for i in range(count))
        self._contents: tuple[Handle, dict[str, Tensor]] | None = handle, {t.name: t for t in tensors}

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """Text, numbers, bools, lists of text and numpy arrays. Changing it does not change the file."""
        handle, _ = self._opened()
        return {
            from_c(library.tp_model_metadata_key(handle.pointer, i)): from_value(
                library.tp_model_metadata_value(handle.pointer, i).contents
            )
            for i in range(library.tp_model_metadata_count(handle.pointer))
        }

    def close(self) -> None:
        """Closes the files, as soon as no Tensor of them is left. Dropping the model does the same."""
        self._contents = None

    def __getitem__(self, name: str) -> Tensor:
        return self._opened()[1][name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._opened()[1])

    def __len__(self) -> int:
        return len(self._opened()[1])

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorpress.Model {self.format}, {f'{len(self)} tensors' if self._contents else 'closed'}>"

    def _opened(self) -> tuple[Handle, dict[str, Tensor]]:
        if not self._contents:
            raise ValueError("the model is closed")
        return self._contents


def open(model: Text, *, key: str | None = None, stream: bool = False, progress: Progress = None) -> Model:
    """Open a model of any format. Only its index is read.

    Args:
        model: a file, a folder or an hf: name
        key: where the weights are in a training checkpoint
        stream: read an hf: model by ranges, and do not store it
        progress: of a download, as for the jobs
    """
    location, options = argument_to_c(model), tp_open_options(key=None if key is None else to_c(key))
    context, handle = Context(stream=stream), Handle()
    handle.borrowed += [context, location, options]
    context.run(
        lambda: call(library.tp_model_open, handle.pointer, location, options, context.struct), progress
    )
    return Model(handle)
