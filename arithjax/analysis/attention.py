"""Each head's mean attention pattern, with the tokens of its queries and keys."""

import numpy as np
import pandas as pd

from arithjax.analysis import shipped
from arithjax.analysis.heads import Heads
from arithjax.analysis.samples import Samples
from arithjax.analysis.sites import every_layer, named
from arithjax.errors import InputError

_PROBLEMS = 128


def measure(options: shipped.Attention, samples: Samples, step: int) -> pd.DataFrame:
    run, problems = samples.run, samples.test_problems.take(slice(options.size or _PROBLEMS))
    sites = every_layer(run, options.site or "pattern") + (
        [] if options.site else named(run, "cross_pattern")
    )
    if not all(site.endswith("pattern") for site in sites):
        raise InputError(f"site must be a pattern, and {sites[0]} is not.")
    heads, tables = Heads(samples, step, matched=options.heads == "matched"), []
    for site in sites:
        mean = heads.arrange(site, run.activations(problems, site, step)[site].mean(axis=1), 1)
        source = run.activation_names[0] if site.endswith("cross_pattern") else site
        queries, keys = (
            np.array(run.token_labels(problems.take(slice(1)), x)) for x in (site, source)
        )
        seed, head, query, key = np.indices(mean.shape).reshape(4, -1)
        columns = {"seed": np.array(run.seeds)[seed], "metric": "attention", "value": mean.ravel()}
        columns |= {"site": site, "head": head, "query": query, "key": key}
        tables.append(
            pd.DataFrame(columns | {"query_token": queries[query], "key_token": keys[key]})
        )
    return pd.concat([*tables, pd.DataFrame(heads.records())], ignore_index=True)
