"""From keywords to the settings of tp_run(), whose values are the command line's words."""

import ctypes
import json
import numbers
import os
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, TypeAlias

from ._context import Context
from ._library import Text as Text
from ._library import argument_to_c, call, from_c, library, to_c, tp_setting
from ._progress import Progress

Texts: TypeAlias = Text | Iterable[Text]
Pairs: TypeAlias = str | Iterable[str] | Mapping[str, str | float | bool]
Items: TypeAlias = str | int | Iterable[str | int]
Result: TypeAlias = dict[str, Any]
Settings: TypeAlias = list[tuple[str, str]]


def word_of(name: str, value: object) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, numbers.Real):
        return str(value)
    raise TypeError(f"{name.replace('-', '_')} cannot be a {type(value).__name__}")


def flag(name: str, value: bool) -> Settings:
    return [(name, "true")] if value else []


def one(name: str, value: object) -> Settings:
    return [] if value is None else [(name, word_of(name, value))]


def each(name: str, values: object) -> Settings:
    """For an option that is repeated."""
    if isinstance(values, Mapping):
        return [(name, f"{key}={word_of(name, value)}") for key, value in values.items()]
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        return [(name, word_of(name, value)) for value in values]
    return one(name, values)


def joined(name: str, values: object) -> Settings:
    """For an option that takes a list with commas."""
    words = [word for _, word in each(name, values)]
    return [(name, ",".join(words))] if words else []


def run(job: str, progress: Progress, *options: Settings) -> Result:
    pairs = [tp_setting(to_c(name), argument_to_c(word)) for name, word in chain(*options)]
    settings = (tp_setting * (len(pairs) + 1))(*pairs)
    context = Context()

    def work() -> Result:
        text = ctypes.c_void_p()
        call(library.tp_run, to_c(job), settings, context.struct, text)
        try:
            result: Result = json.loads(from_c(ctypes.string_at(text)))
        finally:
            library.tp_run_free(text)
        return result

    return context.run(work, progress)
