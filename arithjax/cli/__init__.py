"""The `arithjax` command. The scripts in launch/ and analysis/ call it too."""

import logging
import signal
import sys
import warnings
from collections.abc import Sequence

from arithjax.cli import commands
from arithjax.cli.output import complain, in_users_file
from arithjax.cli.parsing import parse
from arithjax.errors import ArithjaxError, InputError, Interrupted

__all__ = ["main", "script"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit status."""
    # Orbax logs a failed write with its traceback, just before our own message names the file.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
        try:
            flags = parse(sys.argv[1:] if argv is None else argv)
            getattr(commands, "list_runs" if flags.command == "list" else flags.command)(flags)
        except ArithjaxError as error:
            complain(f"error: {error}")
            return 2 if isinstance(error, InputError) else 1
        except Interrupted as stop:
            complain(str(stop))
            return 128 + stop.signal_number
        except KeyboardInterrupt:
            complain("Stopped. Run the same command to go on from what was last saved.")
            return 128 + signal.SIGINT
        except Exception as error:
            if not (message := in_users_file(error)):
                raise
            complain(f"error: {message}")
            return 1
    return 0


def script(*command: str) -> None:
    """The whole of a script that stands for one command."""
    sys.exit(main([*command, *sys.argv[1:]]))
