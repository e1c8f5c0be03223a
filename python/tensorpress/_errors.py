"""An exception for each status of the C library."""


class Error(Exception):
    """A job failed, and its outputs are as they were before."""

    __module__ = "tensorpress"


class ArgumentError(Error, ValueError):
    """The request itself is wrong, whatever the files hold."""

    __module__ = "tensorpress"


class InputError(Error):
    """An input is damaged or incomplete, or does not fit the request."""

    __module__ = "tensorpress"


class UnsupportedError(Error):
    """An input is sound, but needs something that tensorpress does not do, or an engine that is missing."""

    __module__ = "tensorpress"


class FileError(Error, OSError):
    """The system or the network refused."""

    __module__ = "tensorpress"


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, here or in an engine."""

    __module__ = "tensorpress"


class TensorpressWarning(UserWarning):
    """What the program prints as a warning."""

    __module__ = "tensorpress"


OF_STATUS: dict[int, type[Error]] = {
    -1: ArgumentError,
    -2: InputError,
    -3: UnsupportedError,
    -4: FileError,
    -5: OutOfMemoryError,
}
