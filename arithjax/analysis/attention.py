"""Each head's mean attention pattern, with the roles of its queries and keys."""

from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax import Run
from arithjax.errors import InputError
from arithjax.tasks import Problems
from arithjax.toolkit import (
    SHARE,
    AtSite,
    MakePanels,
    OfHeads,
    Samples,
    WithSize,
    answer_input,
    every_layer,
    heat_map,
    last_step,
    named,
    select,
    token_ticks,
    with_parts,
)

_PROBLEMS = 128
_MOST_DRAWN = 16


class Attention(OfHeads, AtSite, WithSize):
    """labelled attention patterns"""

    name = "attention"
    bounds: ClassVar = OfHeads.bounds | {"attention": SHARE}
    by_head = (*OfHeads.by_head, "attention")
    unprinted = (*OfHeads.unprinted, "attention")

    def measure(self, run: Run, step: int) -> pd.DataFrame:
        samples, heads, tables = self.samples(run), self.matched_heads(run, step), []
        problems = samples.test_problems.take(slice(samples.most(_PROBLEMS)))
        sites = every_layer(run, self.site or "pattern")
        sites += [] if self.site else named(run, "cross_pattern")
        if not all(site.endswith("pattern") for site in sites):
            raise InputError(f"site must be a pattern, and {sites[0]} is not.")
        for site in sites:
            source = run.activation_names[0] if site.endswith("cross_pattern") else site
            queries, keys = (run.roles(problems, name) for name in (site, source))
            mean = heads.arrange(site, _mean(samples, step, site, problems, queries.at, keys.at), 1)
            seed, head, query, key = np.indices(mean.shape).reshape(4, -1)
            columns = {
                "seed": np.array(run.seeds)[seed],
                "metric": "attention",
                "value": mean.ravel(),
            }
            columns |= {"site": site, "head": head, "query": query, "key": key}
            columns["query_token"] = np.array(queries.labels)[query]
            columns["key_token"] = np.array(keys.labels)[key]
            tables.append(pd.DataFrame(columns))
        return pd.concat([*tables, pd.DataFrame(heads.records())], ignore_index=True)

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        heads = list(with_parts(select(last_step(table), "attention")).groupby("part", sort=False))
        made = panels(min(len(heads), _MOST_DRAWN), columns=2, height=4.4)
        for axes, (part, rows) in zip(made, heads, strict=False):
            image = heat_map(axes, rows, "query", "key", cmap="Blues", vmin=0, vmax=1)
            token_ticks(axes.xaxis, rows, "key", "key_token")
            token_ticks(axes.yaxis, rows, "query", "query_token")
            axes.set_title(str(part))
        axes.figure.colorbar(image, ax=made, label="mean attention", shrink=2 / (len(made) + 1))


def _mean(
    samples: Samples, step: int, site: str, problems: Problems, queries: NDArray, keys: NDArray
) -> NDArray[np.float64]:
    """(seed, head, query, key), over the problems that have each query, so that rows sum to 1."""
    run = samples.run
    total = np.zeros(())
    for start in range(0, problems.size, samples.patterns_at_once):
        part = slice(start, start + samples.patterns_at_once)
        found = run.activations(problems.take(part), site, step, answer_input=answer_input(run))
        rows, columns = (at[part, :, None] == np.arange(at.max() + 1) for at in (queries, keys))
        # Each problem's pattern, with its rows and columns moved to their roles.
        moved = rows.swapaxes(1, 2)[:, None].astype("f") @ np.ma.filled(found[site], 0)
        total = total + (moved @ columns[:, None].astype("f")).sum(axis=1, dtype=float)
    return total / np.bincount(queries[queries >= 0])[:, None]
