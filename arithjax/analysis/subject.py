"""A run as the analyses see it: the defaults that its task implies, and its vectors by seed."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from arithjax import backend
from arithjax.analysis.options import Options
from arithjax.errors import InputError, NotEnoughData, unknown
from arithjax.inference import full_name
from arithjax.run import Run
from arithjax.tasks import Problems
from arithjax.tasks.tokens import MASK
from arithjax.training.paths import finite_seeds

Row = dict[str, Any]
T = TypeVar("T")

_DEFAULT_DIGIT = 2
_FEW_VALUES = 32


class Sample(NamedTuple):
    """Problems and their features; with a seed axis, a table of features for each seed."""

    problems: Problems
    features: list[pd.DataFrame]


def rows(metrics: Mapping[str, Any], **groups: Any) -> list[Row]:
    return [{"metric": name, "value": float(value), **groups} for name, value in metrics.items()]


class Subject:
    def __init__(self, run: Run, options: Options) -> None:
        self.run, self.options, self.task = run, options, run.task
        self.digit = options.digit or min(_DEFAULT_DIGIT, run.task.format.answer_width)
        self.has_encoder = run.config.model.architecture == "encoder_decoder"
        self.healthy = functools.cache(self._healthy)
        if self.digit > (width := run.task.format.answer_width):
            raise InputError(f"digit must be between 1 and {width}, not {self.digit}.")

    def each_seed(
        self, step: int, function: Callable[..., Iterable[Row]], *by_seed: Sequence[Any] | NDArray
    ) -> list[Row]:
        """The rows that `function` makes of each healthy seed's arguments."""
        found = self.in_parallel(step, lambda *arguments: list(function(*arguments)), *by_seed)
        return [{"seed": self.run.seeds[i]} | row for i, rows in found.items() for row in rows]

    def in_parallel(
        self, step: int, function: Callable[..., T], *by_seed: Sequence[Any] | NDArray
    ) -> dict[int, T]:
        """`function` of each healthy seed's arguments, by that seed's index."""
        indices = self.healthy(step)
        calls = [joblib.delayed(function)(*(values[i] for values in by_seed)) for i in indices]
        with threadpool_limits(1):
            results = joblib.Parallel(backend.cpu_count(), prefer="threads")(calls)
        return dict(zip(indices, results, strict=True))

    def last_layer(self, name: str) -> str:
        """An activation of the last layer before the logits."""
        return [full for full in self.run.activation_names if f".{full}".endswith(f".{name}")][-1]

    def site(self, feature: str | None = None) -> str:
        """Where to look: the pooled encoder output for a fact about the whole problem, if there
        is an encoder, and otherwise the residual stream just before the last MLP."""
        if self.options.site:
            name = full_name(self.options.site, self.run.activation_names)
            if name.endswith(("pattern", "head_output")):
                raise InputError(f"site must have one vector a position, and {name} has several.")
            return name
        if self.has_encoder and feature in self.problem_features:
            return "encoder.final"
        return self.last_layer("post_cross_attention" if self.has_encoder else "post_attention")

    def digit_at(self, site: str) -> int | None:
        return None if site.startswith("encoder.") else self.digit

    def vectors(
        self, step: int, sample: Sample, site: str, run: Run | None = None
    ) -> list[NDArray[np.float32]]:
        """For each seed, a vector for each row of its features: pooled, or predicting the digit."""
        digit, answer = self.digit_at(site), None
        if self.run.config.objective.name == "mdm" and self.options.mdm_input == "others_visible":
            answer = sample.problems.answer.copy()
            flat = answer.reshape(-1, answer.shape[-1])
            index = self.task.format.digit_index(flat, self.digit)
            flat[np.arange(len(flat)), index] = self.task.format.vocabulary[MASK]
        found = (run or self.run).activations(
            sample.problems, site, step, digit=digit, pooled=digit is None, answer_input=answer
        )
        return [x[: len(table)] for x, table in zip(found[site], sample.features, strict=True)]

    def training(self, site: str) -> Sample:
        """Each seed's fixed training set, less the problems that lack the digit."""
        return self._training_at_digit if self.digit_at(site) else self._training

    def held_out(self, site: str) -> Sample:
        return self._held_out_at_digit if self.digit_at(site) else self._held_out

    @functools.cached_property
    def test_problems(self) -> Problems:
        return self.run.held_out.take(slice(self.options.size))

    @functools.cached_property
    def test_features(self) -> pd.DataFrame:
        return self.task.feature_table(self.test_problems)

    @property
    def problem_features(self) -> list[str]:
        return list(self.test_features)

    @functools.cached_property
    def all_features(self) -> pd.DataFrame:
        """The test problems' features, the digit's too."""
        return self.task.feature_table(self.test_problems, self.digit)

    def features(
        self, preferred: Sequence[str], table: pd.DataFrame, most: int = _FEW_VALUES
    ) -> list[str]:
        """Those asked for, or else those `preferred`, or else all with 2 to `most` values."""
        chosen = self.options.features or preferred
        for name in chosen:
            if name not in table:
                raise unknown("feature", name, table)
        return list(chosen) or [name for name in table if 2 <= table[name].nunique() <= most]

    @functools.cached_property
    def contrast(self) -> str:
        counts = self.all_features.drop(columns="answer_digit").nunique()
        name = (
            self.options.contrast
            or self.task.contrast
            or next(iter(counts.index[counts == 2]), None)
        )
        if name is None:
            raise NotEnoughData(f"The task {self.task.name} has no feature with two values.")
        if name not in counts:
            raise unknown("contrast", name, counts.index[counts == 2])
        if counts[name] != 2:
            raise NotEnoughData(
                f"{name} takes {counts[name]} value(s) at digit {self.digit}, not 2."
            )
        return name

    def sides(self, features: pd.DataFrame) -> NDArray[np.bool_]:
        """Which rows have the contrast's higher value."""
        return (features[self.contrast] == self.all_features[self.contrast].max()).to_numpy()

    def groups(self, features: pd.DataFrame) -> NDArray[Any]:
        """The groups within which the contrast is taken: one, unless the task names a feature."""
        within = self.task.contrast_within
        return features[within].to_numpy() if within else np.zeros(len(features))

    def _healthy(self, step: int) -> list[int]:
        finite, diverged = finite_seeds(self.run.params(step)), self.run.diverged
        seeds = enumerate(self.run.seeds)
        return [i for i, seed in seeds if finite[i] and diverged.get(seed, step + 1) > step]

    @functools.cached_property
    def _held_out(self) -> Sample:
        return Sample(self.test_problems, [self.all_features] * len(self.run.seeds))

    @functools.cached_property
    def _held_out_at_digit(self) -> Sample:
        keep = self._having_digit(self.test_problems)
        return Sample(
            self.test_problems.take(keep), [self.all_features.iloc[keep]] * len(self.run.seeds)
        )

    @functools.cached_property
    def _training(self) -> Sample:
        sets = self.run.training_set
        return Sample(
            sets, [self.task.feature_table(sets.take(i), self.digit) for i in range(sets.size)]
        )

    @functools.cached_property
    def _training_at_digit(self) -> Sample:
        sets, tables = self._training
        keep = [self._having_digit(sets.take(index)) for index in range(sets.size)]
        # Sets of one length stack; the repeats that fill them have no row of features.
        filled = np.stack([np.resize(kept, max(map(len, keep))) for kept in keep])
        problems = sets.take((np.arange(sets.size)[:, None], filled))
        return Sample(
            problems, [table.iloc[kept] for table, kept in zip(tables, keep, strict=True)]
        )

    def _having_digit(self, problems: Problems) -> NDArray[np.intp]:
        keep = np.flatnonzero(self.task.format.digit_index(problems.answer, self.digit) >= 0)
        if not len(keep):
            raise NotEnoughData(f"No answer among these problems has {self.digit} digits.")
        return keep
