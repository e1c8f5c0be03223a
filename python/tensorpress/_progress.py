"""Showing how far a job is."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

Callback: TypeAlias = Callable[[str, int, int], object]
Progress: TypeAlias = bool | Callback | None

# A stage counts bytes, tokens or samples, so the bar shows no unit.
BAR_FORMAT = "{l_bar}{bar}| {elapsed}, {remaining} left"


class Display:
    """Shows nothing, and passes progress on to a callback."""

    def __init__(self, callback: Callback | None = None) -> None:
        self.callback = callback

    def advance(self, stage: str, done: int, total: int) -> None:
        if self.callback:
            self.callback(stage, done, total)

    def note(self, text: str) -> None:
        pass

    def clear(self) -> None:
        """Makes room for a line on standard error."""

    def close(self) -> None:
        pass


class Bar(Display):
    """A bar for the current stage, and the notes above it, as the program shows them."""

    def __init__(self) -> None:
        super().__init__()
        self.bar: Any = None
        self.stage: tuple[str, int] | None = None

    def advance(self, stage: str, done: int, total: int) -> None:
        if self.stage != (stage, total) or done < self.bar.n:
            self.close()
            self.bar = new_bar(desc=stage, total=total, initial=done, leave=False, bar_format=BAR_FORMAT)
            self.stage = stage, total
        self.bar.update(min(done, total) - self.bar.n)

    def note(self, text: str) -> None:
        self.clear()
        print(f"tensorpress: note: {text}", file=sys.stderr)

    def clear(self) -> None:
        if self.stage:
            self.bar.clear()

    def close(self) -> None:
        if self.stage:
            self.bar.close()
        self.stage = None


def new_bar(**options: Any) -> object:
    """A notebook gets a widget if it can show one. Without ipywidgets, tqdm.auto would warn."""
    module = "tqdm.auto" if in_notebook() and importlib.util.find_spec("ipywidgets") else "tqdm"
    return importlib.import_module(module).tqdm(**options)


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def display_for(progress: Progress) -> Display:
    if callable(progress):
        return Display(progress)
    if progress is None:
        progress = in_notebook() or bool(sys.stderr and sys.stderr.isatty())
    return Bar() if progress else Display()
