"""The command line's flags. Values stay text here; they are checked where they are used."""

import argparse
import itertools
from typing import Any, NoReturn

from absl import flags
from absl.flags import argparse_flags

from arithjax import __version__, catalogue
from arithjax.errors import InputError

OVERRIDES_HELP = "Set any config field as --config.PATH=VALUE, such as --config.seeds=0,1,2."


class Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Flags of our own, so that those of a program that calls `main` are left alone.
        options |= {"inherited_absl_flags": flags.FlagValues(), "allow_abbrev": False}
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self.flags: list[str] = []

    def flag(self, name: str, help: str, **options: Any) -> None:
        spellings = name, "--" + name[2:].replace("-", "_")
        action = self.add_argument(*dict.fromkeys(spellings), help=help, **options)
        self.flags += [spelling for spelling in action.option_strings if "_" not in spelling]

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def parsers() -> tuple[Parser, dict[str, Parser]]:
    parser = Parser(
        prog="arithjax",
        description="Seed ensembles of small transformers on arithmetic.",
        epilog="After a command, --flagfile=FILE stands for the flags in that file, one a line.",
    )
    parser.add_argument("--version", action="version", version=f"arithjax {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> Parser:
        return subparsers.add_parser(name, help=summary, description=summary, epilog=epilog)

    train = command("train", "train an ensemble, or go on with one", OVERRIDES_HELP)
    sweep = command("sweep", "train a grid of settings", OVERRIDES_HELP)
    for one in train, sweep:
        one.flag("--config", "a preset or config file, with options: c2:mdm,quick", required=True)
    sweep.flag(
        "--over",
        "a setting and its values; repeat for a grid",
        action="append",
        required=True,
        metavar="PATH=A,B",
    )

    reproduce = command("reproduce", "run a study and write its report", OVERRIDES_HELP)
    reproduce.flag(
        "--study",
        "addition, recipes, collatz, grokking, length, sequences, or your own",
        required=True,
    )
    reproduce.flag("--scale", "quick (default), paper or tiny; for addition also ensemble or wide")
    reproduce.flag("--only", "the parts, or single conditions, to run", default="", metavar="A,B")
    reproduce.flag(
        "--report-only", "write the report again from its saved tables", action="store_true"
    )
    for one in train, sweep, reproduce:
        _training_flags(one)

    listing = "\n".join(f"  {name:22}{x.summary}" for name, x in catalogue.analyses().items())
    analyze = command(
        "analyze", "analyse a run: a table, a CSV and a figure", f"analyses:\n{listing}"
    )
    analyze.add_argument("name", metavar="NAME", help="an analysis, or 'all' for all that apply")
    analyze.flag("--output", "the folder to write to (default: WORKDIR/analysis)", metavar="DIR")
    _memory_flags(analyze)
    compare = command("compare", "test the differences between runs, seed by seed")
    compare.add_argument(
        "name", metavar="NAME", help="an analysis, or 'metrics' for the training log"
    )
    compare.add_argument(
        "runs",
        nargs="+",
        metavar="[LABEL=]RUN",
        help="directories or saved tables; the first is the baseline",
    )
    compare.flag("--metric", "such as exact_match")
    compare.flag(
        "--output",
        "the folder to write to (default: comparison)",
        default="comparison",
        metavar="DIR",
    )
    for one, (option, text) in itertools.product((analyze, compare), catalogue.options().items()):
        one.flag(f"--{option.replace('_', '-')}", text)

    merge = command("merge", "join runs that differ only in their seeds")
    merge.add_argument("runs", nargs="+", metavar="RUN", help="their directories")
    merge.flag("--workdir", "a new directory for the joined run", required=True, metavar="DIR")
    command(
        "list", "show the runs under a folder, how they differ and how far they are"
    ).add_argument("folder", nargs="?", default="runs", metavar="DIR", help="by default runs")

    plot = command("plot", "draw a run's training log, or an analysis's saved table")
    plot.flag("--workdir", "the run's directory", metavar="DIR")
    plot.flag("--table", "in its place, a table that analyze saved", metavar="FILE")
    plot.flag("--analysis", "whose table that is (default: the file's name)", metavar="NAME")
    plot.flag(
        "--output",
        "a .png or .pdf (default: in WORKDIR/analysis, or beside the table)",
        metavar="FILE",
    )

    predict = command("predict", "decode problems with every seed")
    predict.add_argument("problems", nargs="*", metavar="PROBLEM", help="such as 123456+654321")
    predict.flag("--problems", "a file of problems", dest="file", metavar="FILE")
    predict.flag("--decoder", "such as confidence, or threshold:level=0.8")
    predict.flag("--tokens-per-step", "how many tokens masked diffusion reveals in a pass")
    predict.flag("--temperature", "above 0, tokens are drawn (default: 0)")
    predict.flag("--samples", "how many answers to draw for each problem")
    predict.flag(
        "--trace", "draw the first problem's decoding to this .png or .pdf", metavar="FILE"
    )

    export = command("export", "write one seed's weights as safetensors, with its config")
    export.flag("--output", "the folder to write to (default: under WORKDIR/export)", metavar="DIR")
    export.flag("--seed", "which seed (default: the first)")
    problems = command("problems", "write a run's training or test problems to a file")
    problems.flag("--set", "train or test", required=True)
    problems.flag("--output", "a .txt, .csv, .tsv or .jsonl file", required=True, metavar="FILE")
    problems.flag("--seed", "whose training set (default: the first seed's)")
    for one in predict, export:
        one.flag("--step", "which checkpoint (default: the last)")
    for one in analyze, predict, export, problems:
        one.flag("--workdir", "the run's directory", required=True, metavar="DIR")
    for one in train, sweep, reproduce, analyze, compare, merge, plot, predict, export, problems:
        text = "a Python file that defines components of your own; repeat for several"
        one.flag("--import", text, dest="imports", action="append", default=[], metavar="FILE")

    command("presets", "list the presets")
    _benchmark_flags(command("benchmark", "time training and first results beside PyTorch peers"))
    check = command("check", "test and time this machine's accelerator, in under 8 minutes")
    check.flag("--output", "the results file", default="gpu-check.json", metavar="FILE")
    check.flag("--scale", "paper (the default on an accelerator) or tiny (on a CPU)")
    check.flag("--seconds", "when to stop (default: 465)", default=465, metavar="N")
    check.flag("--no-peers", "leave PyTorch out", action="store_true")
    return parser, dict(subparsers.choices)


def _training_flags(parser: Parser) -> None:
    parser.flag(
        "--workdir", "where to keep the results (default: a name under runs/)", metavar="DIR"
    )
    _memory_flags(parser)
    parser.flag("--tensorboard", "also log for TensorBoard", action="store_true")
    parser.flag("--wandb", "also log to Weights & Biases", action="store_true")
    parser.flag("--quiet", "show no progress", action="store_true")
    parser.flag(
        "--distributed",
        "whether to join the job's other processes (default: under srun, and on a GKE TPU pod)",
        action=argparse.BooleanOptionalAction,
    )
    parser.flag(
        "--coordinator", "process 0's address, where JAX cannot find it", metavar="HOST:PORT"
    )
    parser.flag("--processes", "how many processes take part", type=int, metavar="N")
    parser.flag("--process-id", "this process's number, from 0", type=int, metavar="I")


def _memory_flags(parser: Parser) -> None:
    parser.flag("--seeds-at-once", "seeds vmapped together on a device", metavar="N")
    parser.flag("--memory-gb", "memory to plan for on each device", metavar="GB")


def _benchmark_flags(parser: Parser) -> None:
    parser.flag(
        "--only", "the workloads (docs/performance.md lists them)", default="", metavar="A,B"
    )
    parser.flag("--rounds", "timed rounds for each contender (default: 5)", default=5, metavar="N")
    parser.flag("--seeds", "seeds (default: the preset's)", metavar="N")
    parser.flag("--scale", "tiny, to try the benchmark out")
    parser.flag("--precision", "float32 (the default), tf32 or bfloat16", default="float32")
    parser.flag("--no-peers", "leave PyTorch out", action="store_true")
    parser.flag("--brief", "time each step only beside eager plain PyTorch", action="store_true")
    parser.flag("--target", "h100: compile for that card without one, and estimate")
    parser.flag(
        "--dump", "with --target and one workload, write the optimized HLO here", metavar="FILE"
    )
