"""Running a long call of the library so that Python stays in charge.

The call gets a thread of its own. The caller's thread waits, so Ctrl-C, warnings and progress all happen
there, and whatever is raised there cancels the call.
"""

import ctypes
import logging
import queue
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple, TypeVar

from _tensorpress_launch import export_paths

from ._errors import Error, OutOfMemoryError, TensorpressWarning
from ._library import LOG_WARNING, LogFunction, tp_context, watcher
from ._progress import Display, Progress, display_for

T = TypeVar("T")

POLL_SECONDS = 0.1

logger = logging.getLogger("tensorpress")


class Message(NamedTuple):
    level: int
    text: str
    handled: threading.Event


class Mailbox:
    """Hands messages from the job's threads to the caller's. None says that the job has ended."""

    def __init__(self) -> None:
        self.messages: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self.is_attended = True

    def post(self, _user: int, level: int, text: bytes) -> None:
        """The job waits, so that a warning which is turned into an error stops it before it commits."""
        message = Message(level, text.decode(errors="replace"), threading.Event())
        if not self.is_attended:
            logger.info("%s", message.text)
            return
        self.messages.put(message)
        while self.is_attended and not message.handled.wait(POLL_SECONDS):
            continue


def callers_stack_level() -> int:
    """That of the first frame outside this package, for warnings.warn() in the function that asks."""
    level = 1
    while sys._getframe(level).f_globals.get("__package__") == __package__:
        level += 1
    return level


def deliver(message: Message, display: Display) -> None:
    if message.level == LOG_WARNING:
        display.clear()
        warnings.warn(message.text, TensorpressWarning, stacklevel=callers_stack_level())
    else:
        logger.info("%s", message.text)
        display.note(message.text)
    message.handled.set()


class Context:
    """A tp_context for one call. A model that the call opens may use it for as long as it lives."""

    def __init__(self, *, stream: bool = False) -> None:
        self.watch = watcher.watch_new()
        if not self.watch:
            raise OutOfMemoryError("out of memory")
        weakref.finalize(self, watcher.watch_free, self.watch).atexit = False
        self.mailbox = Mailbox()
        self.struct = tp_context(
            log=LogFunction(self.mailbox.post),
            progress=ctypes.cast(watcher.watch_progress, ctypes.c_void_p),
            user=self.watch,
            stream=stream,
        )

    def run(self, work: Callable[[], T], progress: Progress) -> T:
        """`work` must own all that the library borrows: a second Ctrl-C stops the wait for it."""
        export_paths()
        with closing(display_for(progress)) as display, ThreadPoolExecutor(1, "tensorpress") as pool:
            try:
                future = pool.submit(work)
                self.follow(future, display)
            except BaseException:
                watcher.watch_cancel(self.watch)
                raise
            finally:
                self.mailbox.is_attended = False
        if isinstance(error := future.exception(), Error):
            raise error.with_traceback(None)  # the other thread's frames say nothing about its cause
        return future.result()

    def follow(self, future: Future[T], display: Display) -> None:
        messages = self.mailbox.messages
        future.add_done_callback(lambda _: messages.put(None))
        shown, is_running = None, True
        while is_running:
            message = None
            with suppress(queue.Empty):
                message = messages.get(timeout=POLL_SECONDS)
                is_running = message is not None
            if message:
                deliver(message, display)
            now = watcher.watch_read(self.watch)
            position = now.stage.decode(errors="replace"), now.done, now.total
            if now.total and position != shown:
                display.advance(*position)
                shown = position
