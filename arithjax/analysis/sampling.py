"""What decoders trade: exact match against forward passes, pass@k, and the order of revealing."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax import Analysis, Decoder, Run
from arithjax.decoders import GREEDY, is_bare, listed, spelled
from arithjax.errors import InputError, NotEnoughData
from arithjax.toolkit import (
    GREY,
    POSITIVE,
    SHARE,
    Axes,
    LineStyle,
    MakePanels,
    Record,
    Samples,
    Unchecked,
    choose_features,
    curve,
    each_seed,
    estimate,
    grouping_for,
    heat_map,
    last_step,
    nth_line,
    option,
    records,
    select,
    share_axis,
)

PASSES = (1, np.inf)
_USUAL_SIZE = 1000
_GROUPINGS = ("setting", "temperature", "k", "slot", "scratchpad_slot")
_BY, _PACE = "_by_", "tokens_per_step"


def pass_at_k(right: NDArray[np.bool_]) -> NDArray[np.float64]:
    """From (..., sample), for k = 1 to all: 1 - C(wrong, k) / C(samples, k), which is unbiased."""
    drawn, wrong = np.arange(right.shape[-1]), (~right).sum(axis=-1, keepdims=True)
    return 1 - np.cumprod((wrong - drawn).clip(0) / (len(drawn) - drawn), axis=-1)


def frontier(table: pd.DataFrame) -> pd.DataFrame:
    """The settings whose mean exact match no other reaches in as few passes."""
    means = _means(table).sort_values(["forward_passes", "exact_match"], ascending=[True, False])
    return means[means["exact_match"] > means["exact_match"].cummax().shift(fill_value=-1)]


class Sampling(Analysis):
    """exact match against forward passes, pass@k, and the order of revealing"""

    name = "sampling"
    bounds: ClassVar = {
        "exact_match*": SHARE,
        "pass_at_k": SHARE,
        "forward_passes": PASSES,
        "*": POSITIVE,
    }
    held_out = ("exact_match*", "pass_at_k")
    chance: ClassVar = {"exact_match": 0}
    unprinted = ("exact_match_by_*", "revealed_at*")

    # The toolkit's classes for the first four have an attribute `samples`.
    problems: Unchecked | None = None
    part: str | None = None
    size: int | None = option(None, "how many test problems to use", 1, 1_000_000)
    features: tuple[str, ...] = ()
    decoders: Unchecked = Unchecked(())
    tokens_per_step: tuple[int, ...] = option((), "those to try (default: 1, 2, 4 ...)", 1, 4096)
    temperature: float = option(1.0, "of the samples for pass@k (default: 1)", 0, 1_000_000)
    samples: int = option(8, "how many a problem, for pass@k (default: 8)", 1, 10_000)

    def measure(self, run: Run, step: int) -> list[Record]:
        scores, tried, found = self._scores(run), self._tried(run), []
        decode = functools.partial(run.decode, scores.problems, step=step)
        for decoder, is_main in tried.items():
            where = _named(decoder)
            # The largest call comes first, so that its program is tuned at once, and for the rest.
            if is_main:
                drawn = decode(decoder=decoder, temperature=self.temperature, samples=self.samples)
            decoded, own = decode(decoder=decoder), functools.partial(scores.of_answers, where)
            found += each_seed(run, step, own, scores.counted, decoded.answer, decoded.passes)
            if is_main:
                own = functools.partial(scores.of_order, where)
                found += each_seed(run, step, own, scores.counted, decoded.order)
                where = where | {"temperature": self.temperature}
                own = functools.partial(scores.of_samples, where)
                found += each_seed(run, step, own, scores.counted, drawn.answer)
        return found

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        table = last_step(table)
        lines, (trade, passing, order) = _lines(table), panels(3)
        draw_frontier(trade, table)
        drawn = select(table, "pass_at_k")
        for name, own in drawn.groupby("decoder", sort=False):
            # The first has the look that the legend gives its decoder.
            for index, (setting, rows) in enumerate(own.groupby("setting", sort=False)):
                line = lines[str(name)]
                line = line._replace(dash=nth_line(8 * index).dash) if index else line
                curve(passing, rows, "k", f"{name}:{setting}" if index else None, line)
        passing.set_xlabel("k")
        passing.set_title(f"At temperature {drawn['temperature'].iloc[0]:g}")
        share_axis(passing, "pass@k")
        _draw_order(order, table, "confidence" if "confidence" in lines else next(iter(lines)))

    @functools.cached_property
    def _scores(self) -> Callable[[Run], "_Scores"]:
        """All of a run's checkpoints share them."""

        def of(run: Run) -> _Scores:
            samples = Samples(run, self.problems, part=self.part, size=self.size)
            return _Scores(samples, self.features)

        return functools.cache(of)

    def _tried(self, run: Run) -> dict[Decoder | None, bool]:
        """Each decoder at each setting, and whether that is the one that was given. A decoder
        that is given by its name alone is swept."""
        length, tried = run.task.token_spec.answer_length, dict[Decoder | None, bool]()
        paces = self.tokens_per_step or [min(2**x, length) for x in range(length.bit_length() + 1)]
        for given in listed(self.decoders) or run.decoders:
            tried[decoder := run.decoder(given)] = True
            if decoder and is_bare(given):
                grid = dict(decoder.sweep)
                for name in grid.keys() - decoder.settings.keys():
                    raise InputError(f"{decoder.name}.sweep has {name!r}, which is no setting.")
                if _PACE in decoder.settings and (self.tokens_per_step or _PACE not in grid):
                    grid[_PACE] = paces
                for values in itertools.product(*grid.values()):
                    other = dataclasses.replace(decoder, **dict(zip(grid, values, strict=True)))
                    tried.setdefault(run.decoder(other), False)
        settings = {x for one in tried if one for x in one.settings.items()}
        if any((_PACE, pace) not in settings for pace in self.tokens_per_step):
            raise NotEnoughData(
                "tokens_per_step is for the decoders that have that setting, given by name alone."
            )
        return tried


class _Scores:
    """The problems, and one seed's records from its answers to them."""

    def __init__(self, samples: Samples, features: tuple[str, ...]) -> None:
        self.problems = samples.test_problems.take(slice(samples.most(_USUAL_SIZE)))
        self.counted, self._spec = samples.scored(self.problems), samples.task.token_spec
        table = samples.task.feature_table(self.problems)
        # A metric's suffix, its problems, and the grouping that names them.
        self._groups = [("", np.ones(len(table), bool), dict[str, Any]())] + [
            (_BY + name, (table[name] == x).to_numpy(), {grouping_for(name, *_GROUPINGS): x})
            for name in choose_features(features or samples.subject.accuracy_by, table, gaps=True)
            for x in sorted(table[name].dropna().unique())
        ]

    def of_answers(
        self, where: Record, counted: NDArray, answer: NDArray, passes: NDArray
    ) -> Iterator[Record]:
        right = self._spec.is_right(answer, self.problems.answer)
        for suffix, chosen, group in self._among(counted):
            yield from records({f"exact_match{suffix}": right[chosen].mean()}, where | group)
        if counted.any():
            yield from records({"forward_passes": passes[counted].mean()}, where)

    def of_samples(self, where: Record, counted: NDArray, answers: NDArray) -> Iterator[Record]:
        right = self._spec.is_right(answers, self.problems.answer[:, None])[counted]
        for k, share in enumerate(pass_at_k(right).mean(axis=0) if len(right) else (), 1):
            yield from records({"pass_at_k": share}, where | {"k": k})

    def of_order(self, where: Record, counted: NDArray, order: NDArray) -> Iterator[Record]:
        """By the true answer's slots, without its padding."""
        true = self.problems.answer
        position = np.broadcast_to(np.arange(true.shape[1]), true.shape)
        slot = position - self._spec.graded_start(true)[:, None]
        is_token = ~self._spec.vocabulary.is_padding(true)
        parts = ("scratchpad_slot", position, slot < 0), ("slot", slot, slot >= 0)
        for suffix, chosen, group in self._among(counted):
            for name, slots, in_part in parts:
                own = in_part & is_token & chosen[:, None]
                for at, mean in pd.Series(order[own] + 1).groupby(slots[own]).mean().items():
                    yield from records({f"revealed_at{suffix}": mean}, where | group | {name: at})

    def _among(self, counted: NDArray) -> list[tuple[str, NDArray, Record]]:
        return [(x, own & counted, group) for x, own, group in self._groups if own[counted].any()]


def _named(decoder: Decoder | None) -> Record:
    setting = spelled(decoder) if decoder and decoder.settings else "none"
    return {"decoder": decoder.name if decoder else GREEDY, "setting": setting}


def _by_setting(rows: pd.DataFrame) -> Any:
    return rows.groupby(["decoder", "setting"], sort=False)


def _lines(table: pd.DataFrame) -> dict[str, LineStyle]:
    names = select(table, "exact_match")["decoder"].unique()
    return {name: nth_line(index) for index, name in enumerate(names)}


def _means(table: pd.DataFrame) -> pd.DataFrame:
    rows = table[table["metric"].isin(["forward_passes", "exact_match"])]
    return rows.pivot_table("value", ["decoder", "setting"], "metric", sort=False).reset_index()


def draw_frontier(axes: Axes, table: pd.DataFrame) -> None:
    lines = _lines(table)
    best, matches = frontier(table), _by_setting(select(table, "exact_match"))["value"]
    reach = [*best["forward_passes"], _means(table)["forward_passes"].max()]
    heights = [*best["exact_match"], best["exact_match"].iloc[-1]]
    axes.step(reach, heights, where="post", color=GREY, lw=5, alpha=0.25, label="frontier")
    for name, rows in _means(table).sort_values("forward_passes").groupby("decoder", sort=False):
        line, passes = lines[str(name)], rows["forward_passes"]
        ends = [estimate(matches.get_group((name, x)), SHARE) for x in rows["setting"]]
        low, high = np.array([(x.low, x.high) for x in ends], float).T
        axes.vlines(passes, low, high, color=line.color, lw=1, alpha=0.4)
        look: Any = {"color": line.color, "marker": line.marker, "ms": 4, "lw": 1, "label": name}
        axes.plot(passes, rows["exact_match"], line.dash, **look)
    axes.set(xlabel="forward passes", title=f"At temperature 0, step {table['step'].max():,}")
    axes.update_datalim([(1, 0)])
    axes.autoscale_view()
    share_axis(axes, "exact match")


def _draw_order(axes: Axes, table: pd.DataFrame, decoder: str) -> None:
    rows = table[table["metric"].str.startswith("revealed_at") & (table["decoder"] == decoder)]
    setting = rows["setting"].iloc[0]
    rows = rows[(rows["setting"] == setting) & rows["slot"].notna()]
    metric = min((x for x in rows["metric"].unique() if _BY in x), default="revealed_at")
    feature = grouping_for(metric.partition(_BY)[2], *_GROUPINGS) or "decoder"
    rows = select(rows, metric).sort_values(feature)
    image = heat_map(axes, rows, feature, "slot", cmap="viridis")
    axes.figure.colorbar(image, ax=axes, label="mean pass that reveals it")
    axes.set(
        title=f"The order of {decoder}\n{setting}".removesuffix("\nnone"),
        xlabel="slot of the answer",
    )
