"""What the command prints: its results, and errors in a line."""

import os
import sys
import sysconfig
import traceback
from pathlib import Path


def show(*lines: object) -> None:
    """Prints results. If their reader has gone, as `head` does, the command still finishes."""
    try:
        print(*lines, sep="\n", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(message: str) -> None:
    print(" ".join(message.splitlines()), file=sys.stderr)


def in_users_file(error: Exception) -> str | None:
    """The error with the last line of a user's file that led to it, if any did."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {(error.text or '').strip()}: {error.msg}"
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    ours = [Path(__file__).parents[1], *map(Path, libraries)]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename).absolute()
        installed = "site-packages" in path.parts or any(map(path.is_relative_to, ours))
        if path.is_file() and not installed:
            cause = traceback.format_exception_only(error)[0].strip()
            return f"{frame.filename}, line {frame.lineno}, in {frame.name}: {frame.line}: {cause}"
    return None
