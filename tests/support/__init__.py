"""What the tests and benchmarks share. docs/testing.md lists the main modules."""

from .program import (
    PROGRAM,
    ROOT,
    SANITIZED,
    THREADS,
    assert_fails,
    command,
    contents,
    external_data,
    inspect,
    run,
    tree_state,
)

__all__ = [
    "PROGRAM",
    "ROOT",
    "SANITIZED",
    "THREADS",
    "assert_fails",
    "command",
    "contents",
    "external_data",
    "inspect",
    "run",
    "tree_state",
]
