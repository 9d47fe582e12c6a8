"""The command line's flags. Values stay text here; they are checked where they are used."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from arithjax import __version__
from arithjax.analysis.options import ANALYSES, HELP
from arithjax.errors import InputError, unknown

_OVERRIDE = "--config."
_OVERRIDES_HELP = "Set any config field as --config.PATH=VALUE, such as --config.seeds=0,1,2."


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )
        self.flags: list[str] = []

    def flag(self, name: str, help: str, **options: Any) -> None:
        self.flags.append(name)
        self.add_argument(
            *dict.fromkeys([name, "--" + name[2:].replace("-", "_")]), help=help, **options
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    words, overrides = _split_overrides(_rejoin(argv))
    parser, commands = _parsers()
    flags, extra = parser.parse_known_args(words or ["--help"])
    command = commands[flags.command]
    if flags.command == "predict" and not any(word.startswith("-") for word in extra):
        flags.problems += extra
    elif extra:
        raise unknown("flag", extra[0].partition("=")[0], command.flags)
    if overrides and command.epilog != _OVERRIDES_HELP:
        raise InputError(f"{flags.command} takes no --config settings.")
    flags.overrides = overrides
    return flags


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


def _split_overrides(argv: list[str]) -> tuple[list[str], dict[str, str]]:
    words, overrides, rest = [], {}, iter(argv)
    for word in rest:
        if not word.startswith(_OVERRIDE):
            words.append(word)
            continue
        path, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(rest, "--")).startswith("--"):
            raise InputError(f"{word} needs a value: {word}=VALUE.")
        overrides[path.strip().replace("-", "_")] = value
    return words, overrides


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="arithjax", description="Seed ensembles of small transformers on arithmetic."
    )
    parser.add_argument("--version", action="version", version=f"arithjax {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> _Parser:
        return subparsers.add_parser(name, help=summary, description=summary, epilog=epilog)

    train = command("train", "train an ensemble, or go on with one", _OVERRIDES_HELP)
    sweep = command("sweep", "train a grid of settings", _OVERRIDES_HELP)
    for one in train, sweep:
        one.flag("--config", "a preset or config file, with options: c2:mdm,quick", required=True)
        one.flag("--task", "a Python file that defines your own task", metavar="FILE")
    sweep.flag(
        "--over",
        "a setting and its values; repeat for a grid",
        action="append",
        required=True,
        metavar="PATH=A,B",
    )

    reproduce = command("reproduce", "run a paper's study and write its report", _OVERRIDES_HELP)
    reproduce.flag("--study", "addition or collatz", required=True)
    reproduce.flag(
        "--scale",
        "quick (default), paper or tiny; for addition also ensemble or wide",
        default="quick",
    )
    reproduce.flag(
        "--only", "the parts to run (docs/papers.md lists them)", default="", metavar="A,B"
    )
    for one in train, sweep, reproduce:
        _training_flags(one)

    listing = "\n".join(f"  {name:18}{entry.summary}" for name, entry in ANALYSES.items())
    analyze = command(
        "analyze", "analyse a run: a table, a CSV and a figure", f"analyses:\n{listing}"
    )
    analyze.add_argument("name", metavar="NAME", help="an analysis, or 'all' for all that apply")
    _run_flags(analyze)
    analyze.flag("--output", "the folder to write to (default: WORKDIR/analysis)", metavar="DIR")
    for option, text in HELP.items():
        analyze.flag(f"--{option.replace('_', '-')}", text)

    predict = command("predict", "decode problems with every seed")
    predict.add_argument("problems", nargs="+", metavar="PROBLEM", help="such as 123456+654321")
    _run_flags(predict)
    predict.flag("--decoder", "the decoding order")
    predict.flag(
        "--trace", "draw the first problem's decoding to this .png or .pdf", metavar="FILE"
    )

    export = command("export", "write one seed's weights as safetensors, with its config")
    _run_flags(export)
    export.flag("--output", "the folder to write to (default: under WORKDIR/export)", metavar="DIR")
    export.flag("--seed", "which seed (default: the first)")
    for one in predict, export:
        one.flag("--step", "which checkpoint (default: the last)")

    command("presets", "list the presets")
    _benchmark_flags(command("benchmark", "time training beside the plain model and PyTorch peers"))
    return parser, dict(subparsers.choices)


def _training_flags(parser: _Parser) -> None:
    parser.flag(
        "--workdir", "where to keep the results (default: a name under runs/)", metavar="DIR"
    )
    parser.flag("--seeds-at-once", "seeds vmapped together on a device", metavar="N")
    parser.flag("--memory-gb", "memory to plan for on each device", metavar="GB")
    parser.flag("--tensorboard", "also log for TensorBoard", action="store_true")
    parser.flag("--quiet", "show no progress", action="store_true")
    parser.flag(
        "--coordinator", "process 0's address, for several hosts without Slurm", metavar="HOST:PORT"
    )
    parser.flag("--processes", "how many processes take part", type=int, metavar="N")
    parser.flag("--process-id", "this process's number, from 0", type=int, metavar="I")


def _run_flags(parser: _Parser) -> None:
    parser.flag("--workdir", "the run's directory", required=True, metavar="DIR")
    parser.flag("--task", "the Python file that defines the run's task", metavar="FILE")


def _benchmark_flags(parser: _Parser) -> None:
    parser.flag(
        "--only",
        "of ar, mdm, retrain, collatz, frozen_encoder, overhead, scaling",
        default="",
        metavar="A,B",
    )
    parser.flag("--rounds", "timed rounds for each contender (default: 5)", default=5, metavar="N")
    parser.flag("--seeds", "seeds (default: the preset's)", metavar="N")
    parser.flag("--scale", "tiny, to try the benchmark out")
    parser.flag("--precision", "float32 (the default), tf32 or bfloat16", default="float32")
    parser.flag("--no-peers", "leave PyTorch out", action="store_true")
