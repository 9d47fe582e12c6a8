"""Each head's mean attention pattern, with the roles of its queries and keys."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax.analysis import shipped
from arithjax.analysis.heads import Heads
from arithjax.analysis.roles import Roles, roles_at
from arithjax.analysis.samples import Samples
from arithjax.analysis.sites import every_layer, named
from arithjax.errors import InputError
from arithjax.tasks import Problems

_PROBLEMS, _AT_ONCE = 128, 512


def measure(options: shipped.Attention, samples: Samples, step: int) -> pd.DataFrame:
    run, problems = samples.run, samples.test_problems.take(slice(samples.most(_PROBLEMS)))
    sites = every_layer(run, options.site or "pattern") + (
        [] if options.site else named(run, "cross_pattern")
    )
    if not all(site.endswith("pattern") for site in sites):
        raise InputError(f"site must be a pattern, and {sites[0]} is not.")
    heads, tables = Heads(samples, step, options), []
    for site in sites:
        source = run.activation_names[0] if site.endswith("cross_pattern") else site
        queries, keys = (roles_at(run, name, problems) for name in (site, source))
        mean = heads.arrange(site, _mean(samples, step, site, problems, queries, keys), 1)
        seed, head, query, key = np.indices(mean.shape).reshape(4, -1)
        columns = {"seed": np.array(run.seeds)[seed], "metric": "attention", "value": mean.ravel()}
        columns |= {"site": site, "head": head, "query": query, "key": key}
        columns |= {
            "query_token": np.array(queries.labels)[query],
            "key_token": np.array(keys.labels)[key],
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat([*tables, pd.DataFrame(heads.records())], ignore_index=True)


def _mean(
    samples: Samples, step: int, site: str, problems: Problems, queries: Roles, keys: Roles
) -> NDArray[np.float64]:
    """(seed, head, query, key), over the problems that have each query, so that rows sum to 1."""
    run, total = samples.run, np.zeros(())
    for start in range(0, problems.size, _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        found = run.activations(problems.take(part), site, step, answer_input=samples.answer_input)
        rows, columns = (x.at[part, :, None] == np.arange(len(x.labels)) for x in (queries, keys))
        # Each problem's pattern, with its rows and columns moved to their roles.
        moved = rows.swapaxes(1, 2)[:, None].astype("f") @ np.ma.filled(found[site], 0)
        total = total + (moved @ columns[:, None].astype("f")).sum(axis=1, dtype=float)
    return total / np.bincount(queries.at[queries.at >= 0])[:, None]
