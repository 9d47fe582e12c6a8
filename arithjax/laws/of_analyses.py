"""The laws, for an analysis's tables."""

import contextlib
import fnmatch
import functools
import io
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from arithjax.cli import commands
from arithjax.cli.parsing import parse
from arithjax.comparison import compare
from arithjax.config.components import settings_of
from arithjax.ensemble import trees
from arithjax.errors import InputError, NotEnoughData
from arithjax.export import from_params
from arithjax.laws.cases import TOLERANCE, Broken, Case, Check, require_same, scribble
from arithjax.models.transformer import Transformer
from arithjax.reporting import saved
from arithjax.run import Run
from arithjax.toolkit.analyzing import analyze, applies

# Tiny runs have few seeds and problems.
_CHANCE_TOLERANCE = 0.1
_OVERLAP = 40
_MEMORISING = {
    "train": {"steps": 200, "batch_size": "full"},
    "eval.every": 200,
    "optimizer": {"learning_rate": 1e-2, "weight_decay": 0},
}


def order(case: Case, analysis: Any) -> None:
    usual = _usual(case, analysis)
    _require_same(usual, _table(case.reversed_run, analysis), what="Reversing the seeds")
    if analysis.takes_problems:
        given = (_table(case.run, analysis, problems=case.problems[::x]) for x in (1, -1))
        _require_same(*given, what="Reversing the given problems")
    other = usual.assign(value=usual["value"] + usual["seed"] ** 2)
    results = [
        compare({"a": usual[::x], "b": other[::x]}, analysis, metric=_commonest(usual), heads="own")
        for x in (1, -1)
    ]
    one, two = (
        np.sort(x[["difference", "low", "p_holm"]].to_numpy(float), axis=0) for x in results
    )
    require_same(one, two, "Reversing a table's rows")


def padding(case: Case, analysis: Any) -> None:
    repadded = _table(case.repadded_run, analysis)
    _require_same(_usual(case, analysis), repadded, what="Another <pad> embedding")


def symmetry(case: Case, analysis: Any) -> None:
    """The lowest seed gives the heads their numbers, so within a run only the others' move."""
    usual, run = _usual(case, analysis).query("metric != 'own_head'"), case.run
    moved = _table(_with_heads_moved(run, slice(1, None)), analysis)
    _require_same(usual, moved.query("metric != 'own_head'"), what="Permuting a seed's heads")
    runs = {"a": run, "b": _with_heads_moved(run, slice(None))}
    by_head = usual.dropna(
        subset=[name for name in ("head", "part", "sender") if name in usual][-1:]
    )
    metric = _commonest(by_head)
    found = compare(runs, analysis, metric=metric)["difference"].to_numpy()
    # Rounding grows with the values, and a ratio to a small number can be large.
    scale = max(usual.loc[usual["metric"] == metric, "value"].abs().max(), 1)
    require_same(found / scale, 0 * found, "Permuting another run's heads")


def null_model(case: Case, analysis: Any) -> None:
    if not analysis.chance:
        raise NotEnoughData("It states no chance value.")
    means = _table(case.run.untrained(), analysis).groupby("metric")["value"].mean()
    for metric, stated in analysis.chance.items():
        chance = means.get(stated) if isinstance(stated, str) else stated
        if metric not in means or chance is None:
            raise Broken(f"It gives no {metric if metric not in means else stated}.")
        if not abs(means[metric] - chance) <= _CHANCE_TOLERANCE:
            raise Broken(f"{metric} is {means[metric]:.3g} on random weights, not {chance:.3g}.")


def no_leak(case: Case, analysis: Any) -> None:
    if not analysis.held_out:
        raise NotEnoughData("It calls no score held out.")
    tables = (_table(run, analysis) for run in _without_and_with_overlap(case))
    scores = (x[_matching(x["metric"], analysis.held_out)] for x in tables)
    # A mean may move little when more problems join it.
    _require_same(*scores, what="Adding training problems to the test file", tolerance=1e-5)


def same_config(case: Case, analysis: Any) -> None:
    usual, folder = _usual(case, analysis), case.new_path()
    _command(case, analysis, folder)
    _require_same(
        usual, saved.read_table(next(folder.glob("*.csv"))), what="Using the command line"
    )


def round_trip(case: Case, analysis: Any) -> None:
    table, path = _usual(case, analysis), case.new_path(".csv")
    path.write_bytes(saved.to_csv(table).encode())
    if _by_row(table) != _by_row(saved.read_table(path)):
        raise Broken("Its table is not the same once it has been saved and read.")


def ownership(case: Case, analysis: Any) -> None:
    usual, run = _usual(case, analysis), Run(case.run.path)
    returned = _table(run, analysis)
    returned.loc[:, "value"] = -1.0
    scribble((run.held_out, run.training_set, run.params()))
    _require_same(usual, _table(run, analysis), what="Overwriting what the run gave out")


def freshness(case: Case, analysis: Any) -> None:
    _usual(case, analysis)
    # Under another path, and so beyond whatever has been kept of this run.
    runs = case.run, Run(shutil.copytree(case.run.path, case.new_path()))
    _require_same(*(_table(x, analysis, step=0) for x in runs), what="An earlier call")
    if analysis.takes_problems:
        path, later = case.file_of(case.problems[::2]), case.problems[1::2]
        _table(runs[0], analysis, problems=path)
        edited = _table(runs[0], analysis, problems=case.file_of(later, path))
        _require_same(_table(runs[1], analysis, problems=later), edited, what="An earlier file")


def no_loss(case: Case, analysis: Any) -> None:
    _usual(case, analysis)
    folder = case.new_path()
    _command(case, analysis, folder, "--step=0")
    first = next(folder.glob("*.csv")).read_bytes()
    _command(case, analysis, folder)
    if first not in [path.read_bytes() for path in folder.rglob("*.csv")]:
        raise Broken("Its table of one step is lost when another is analysed.")


CHECKS: dict[str, Check] = {
    check.__name__: check
    for check in (
        order,
        padding,
        symmetry,
        null_model,
        no_leak,
        same_config,
        round_trip,
        ownership,
        freshness,
        no_loss,
    )
}
OF_COMMANDS: tuple[Check, ...] = (same_config, no_loss)


def _table(run: Run, analysis: Any, **options: Any) -> pd.DataFrame:
    if not applies(analysis, run):
        raise NotEnoughData(f"It is not for {run.task.name}.")
    try:
        return analyze(run, analysis, **options)
    except InputError as error:
        # A refusal gives no wrong number.
        raise NotEnoughData(str(error)) from error


@functools.lru_cache(maxsize=8)
def _usual(case: Case, analysis: Any) -> pd.DataFrame:
    return _table(case.run, analysis)


def _by_row(table: pd.DataFrame) -> dict[tuple[Any, ...], float]:
    """Each value, by all else in its row."""
    keys = table.drop(columns="value").astype(object)
    cells = zip(
        *([(name, x) for x in keys[name].where(keys[name].notna(), None)] for name in sorted(keys)),
        strict=True,
    )
    rows = (tuple(cell for cell in row if cell[1] is not None) for row in cells)
    return dict(zip(rows, table["value"].fillna(np.inf), strict=True))


def _require_same(*tables: pd.DataFrame, what: str, tolerance: float = TOLERANCE) -> None:
    one, other = map(_by_row, tables)
    if lone := one.keys() ^ other.keys():
        raise Broken(f"{what} adds or drops the row {dict(min(lone, key=repr))}.")
    by_metric: dict[str, list[tuple[float, float]]] = {}
    for row, value in one.items():
        by_metric.setdefault(dict(row)["metric"], []).append((value, other[row]))
    first, second = ({k: np.array(x)[:, side] for k, x in by_metric.items()} for side in (0, 1))
    require_same(first, second, what, tolerance)


def _commonest(table: pd.DataFrame) -> str:
    return str(table["metric"].mode().iloc[0])


def _matching(metrics: pd.Series, patterns: Iterable[str]) -> pd.Series:
    return metrics.isin([x for pattern in patterns for x in fnmatch.filter(set(metrics), pattern)])


def _with_heads_moved(run: Run, seeds: slice) -> Run:
    """The same functions, with each head in the place of the next."""
    model, leaves = run.config.model, trees.leaves(run.params())
    if not isinstance(model, Transformer) or type(model).attention is not Transformer.attention:
        raise NotEnoughData("Only the built-in attention's heads can be permuted.")
    for path, leaf in leaves.items():
        *_, layer, part, kind = ["", *path.split(".")]
        if layer.endswith("attention") and (part, kind) != ("output", "bias"):
            axis = 1 if part == "output" else -1
            leaf[seeds] = np.roll(leaf[seeds], leaf.shape[axis] // model.n_heads, axis)
    return run.with_params(trees.tree(leaves))


@functools.lru_cache(maxsize=8)
def _without_and_with_overlap(case: Case) -> list[Run]:
    """The same weights and training file. The second's test file has some of its problems."""
    run = case.run
    trained, tested = case.task.decode(run.training_set)[0], case.task.decode(run.held_out)[:80]
    settings = {"data.train_file": case.file_of(trained), "data.resample": "never"}
    # A model that got them all wrong would score 0 with them and without.
    overlap = trained[:_OVERLAP]
    params = case.train(
        settings | _MEMORISING | {"data.train_file": case.file_of(overlap)}
    ).params()
    return [
        from_params(
            case.config(settings | {"data.test_file": case.file_of(x)}), params, case.new_path()
        )
        for x in (tested, tested + overlap)
    ]


def _command(case: Case, analysis: Any, folder: Path, *flags: str) -> None:
    options = {name: x for name, x in settings_of(analysis).items() if name != "name"}
    words = ["analyze", analysis.name, f"--workdir={case.run.path}", f"--output={folder}", *flags]
    parsed = parse(words)
    parsed.options = options
    with contextlib.redirect_stdout(io.StringIO()):
        commands.analyze(parsed)
