"""Tells tensorpress where pip has put its engines, and starts the `tensorpress` command.

It stands outside the package so that the command does not wait for numpy and the library to load.
"""

import importlib.util
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

DEBIAN_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")


def folder_of(package: str) -> Path | None:
    """Where a package is, without importing it."""
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def llama_prefix() -> Path | None:
    """pip's llama-cpp-python installs llama.cpp into site-packages, and conda's into the environment."""
    package = folder_of("llama_cpp")
    prefixes = [package.parent, Path(sys.prefix)] if package else [Path(sys.prefix)]
    return next((prefix for prefix in prefixes if (prefix / "include/llama.h").exists()), None)


def onnx_runtime() -> Path | None:
    package = folder_of("onnxruntime")
    return next(package.glob("capi/libonnxruntime.*"), None) if package else None


def certificates() -> Path | None:
    """The wheel's libcurl looks where Debian keeps them, which other systems do not."""
    package = None if DEBIAN_CERTIFICATES.exists() else folder_of("certifi")
    return package / "cacert.pem" if package else None


def export_paths() -> None:
    """Sets for C code those variables that the user has not set.

    os.environ stays the user's own, so the next call finds an engine that was installed in between.
    """
    for variable, find in (
        ("TENSORPRESS_LLAMA_PREFIX", llama_prefix),
        ("TENSORPRESS_ONNXRUNTIME", onnx_runtime),
        ("CURL_CA_BUNDLE", certificates),
    ):
        if not os.environ.get(variable) and (path := find()):
            os.putenv(variable, path)


def main() -> NoReturn:
    export_paths()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(Path(__file__).with_name("tensorpress") / "bin/tensorpress", ["tensorpress", *sys.argv[1:]])
