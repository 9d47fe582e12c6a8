"""The parts of Python that Windows lacks. Importing them from here says what to do about it."""

from arithjax.errors import ArithjaxError

__all__ = ["fcntl", "resource"]


class UnsupportedSystem(ArithjaxError, ImportError):
    """An import that fails because of the operating system."""


try:
    import fcntl
    import resource
except ImportError:
    raise UnsupportedSystem(
        "arithjax runs on Linux and macOS. On Windows, run `wsl --install`, and then install "
        "arithjax inside WSL, where JAX can also use an NVIDIA GPU."
    ) from None
