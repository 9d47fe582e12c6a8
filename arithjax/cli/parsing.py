"""From the words that a user typed to one command's flags."""

import argparse
import re
import shlex
import warnings
from collections.abc import Sequence

from absl import flags

from arithjax.cli.flags import OVERRIDES_HELP, parsers
from arithjax.errors import InputError, unknown

_OVERRIDE = "--config."
# When one of these is repeated, its values join.
_LISTS = ("--only", "--step", "--decoders", "--dimensions", "--features", "--thresholds")
_REPEATABLE = ("--over", "--import", "--flagfile")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """`overrides` has the --config.PATH flags, and `options` those of a user's analysis."""
    words, overrides = _take(_OVERRIDE, _with_flagfiles(_without_repeats(_rejoin(argv))))
    parser, commands = parsers()
    parsed, extra = parser.parse_known_args(words or ["--help"])
    command, options = commands[parsed.command], dict[str, str]()
    if parsed.command == "predict" and not any(word.startswith("-") for word in extra):
        parsed.problems, extra = parsed.problems + extra, []
    elif parsed.command in ("compare", "merge") and not any(word.startswith("-") for word in extra):
        parsed.runs, extra = parsed.runs + extra, []
    elif parsed.command in ("analyze", "compare") and parsed.imports:
        extra, options = _take("--", extra)
    if extra:
        raise unknown("flag", extra[0].partition("=")[0], command.flags)
    if overrides and command.epilog != OVERRIDES_HELP:
        raise InputError(f"{parsed.command} takes no --config settings.")
    parsed.overrides, parsed.options = overrides, options
    return parsed


def split_values(text: str) -> list[str]:
    """At the commas that stand outside brackets: "(0,1),(2,3)" is two values."""
    values = re.findall(r"(?:\([^()]*\)|\[[^\[\]]*\]|[^,])+", text)
    for value in values:
        if value.count("(") != value.count(")") or value.count("[") != value.count("]"):
            raise InputError(f"The brackets in {text!r} do not match.")
    return [value for value in values if value.strip()]


def _with_flagfiles(words: list[str]) -> list[str]:
    """absl gives each line of a file as one word, with any quotes, and a byte-order mark."""
    try:
        expanded = flags.FlagValues().read_flags_from_files(words)
        lines = (
            [x] if x in words else _words_of(x.lstrip("\N{BYTE ORDER MARK}")) for x in expanded
        )
        return _rejoin([word for line in lines for word in line])
    except (flags.Error, ValueError) as error:
        raise InputError(f"Cannot read the flagfile: {error}") from error


def _words_of(line: str) -> list[str]:
    # To absl, all after the "=" is the value, spaces too.
    whole = re.fullmatch(r"--[\w.-]+=(?!.* --)[^'\"#]*", line)
    return [line] if whole else shlex.split(line, comments=True)


def _rejoin(argv: Sequence[str]) -> list[str]:
    """The shell splits `--config=c2:mdm, quick` in two."""
    words: list[str] = []
    for word in argv:
        if (
            words
            and (words[-1].endswith(",") or word.startswith(","))
            and not word.startswith("--")
        ):
            words[-1] += word
        else:
            words.append(word)
    return words


def _without_repeats(words: list[str]) -> list[str]:
    """No value that was typed is dropped without a word. A flagfile's may be overridden."""
    given: dict[str, list[str]] = {}
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        name, equals, value = word.partition("=")
        if name.startswith("--") and (equals or not following.startswith("--")):
            given.setdefault("--" + name[2:].replace("-", "_"), []).append(
                value if equals else following
            )
    joined = []
    for name, values in given.items():
        if len(set(values)) == 1 or name in _REPEATABLE:
            continue
        if name == "--workdir":
            raise InputError(
                f"--workdir takes one directory, not {' and '.join(values)}: run it for each."
            )
        if name in _LISTS:
            joined.append(f"{name}={','.join(values)}")
        else:
            warnings.warn(f"{name} is given {len(values)} times: using {values[-1]}.", stacklevel=1)
    return words + joined


def _take(prefix: str, argv: list[str]) -> tuple[list[str], dict[str, str]]:
    """The other words, and the values of the flags that start with `prefix`."""
    words, taken, rest = [], {}, iter(argv)
    for word in rest:
        if not word.startswith(prefix):
            words.append(word)
            continue
        path, equals, value = word.removeprefix(prefix).partition("=")
        if not equals and (value := next(rest, "--")).startswith("--"):
            raise InputError(f"{word} needs a value: {word}=VALUE.")
        taken[path.strip().replace("-", "_")] = value
    return words, taken
