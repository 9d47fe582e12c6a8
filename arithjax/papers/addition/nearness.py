"""Compares each published value with ours, from a full batch and from batches of 64."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from arithjax.papers.addition.claims import accuracy
from arithjax.papers.addition.conditions import MAIN
from arithjax.papers.published import ADDITION
from arithjax.studies import Results, Shown
from arithjax.toolkit import POSITIVE, SHARE, SIGNED_SHARE, Limits, estimate, interval

_FULL_BATCH = "Full batch"
_BATCH_64 = "Batch 64"
_NEITHER = "neither"


class PublishedValue(NamedTuple):
    """One value from the paper, and the same quantity as measured on each of our seeds."""

    source: str
    quantity: str
    published: float
    by_seed: pd.Series
    limits: Limits


def shown(results: Results) -> Iterator[Shown]:
    rows = []
    pairs = zip(_values(results, ""), _values(results, "_minibatch"), strict=True)
    for full, minibatch in pairs:
        rows.append(
            {
                "In the paper": full.source,
                "Quantity": full.quantity,
                "Published": full.published,
                _FULL_BATCH: interval(estimate(full.by_seed, full.limits)),
                _BATCH_64: interval(estimate(minibatch.by_seed, minibatch.limits)),
                "Seeds": f"{len(full.by_seed)} and {len(minibatch.by_seed)}",
                "Nearer": _nearer(full, minibatch),
            }
        )
    nearer = [row["Nearer"] for row in rows]
    caption = (
        f"Of the paper's {len(rows)} published values, the full batch's mean is nearer to "
        f"{nearer.count(_FULL_BATCH)}, and batch 64's to {nearer.count(_BATCH_64)}. "
        "In Tables 6 and 7, we take the paper's carry to be the one into the tens digit."
    )
    yield "nearness", caption, rows


def _nearer(full: PublishedValue, minibatch: PublishedValue) -> str:
    full_distance = abs(full.by_seed.mean() - full.published)
    minibatch_distance = abs(minibatch.by_seed.mean() - minibatch.published)
    if full_distance < minibatch_distance:
        return _FULL_BATCH
    if minibatch_distance < full_distance:
        return _BATCH_64
    # The means tie, or one side has no failures to take a share of.
    return _NEITHER


def _words(column: str) -> str:
    return column.replace("_", " ").replace("pc1", "PC1")


def _values(results: Results, suffix: str) -> Iterator[PublishedValue]:
    """Yields every published value, measured on the main conditions whose names end in `suffix`."""
    at_six = {name: accuracy(results, name + suffix) for name in MAIN}
    resampled = (at_six["ar_resampled"] + at_six["mdm_resampled"]) / 2
    leads = {
        "mdm_lead": ("MDM's lead over AR on C2", at_six["mdm_c2"] - at_six["ar_c2"]),
        "resampled_lead_over_mdm": (
            "Resampled models' mean lead over MDM on C2",
            resampled - at_six["mdm_c2"],
        ),
    }
    for key, (quantity, lead) in leads.items():
        yield PublishedValue("Figure 2", quantity, ADDITION[key], lead.dropna(), SIGNED_SHARE)

    for name, label in MAIN.items():
        for metric, published in ADDITION["failures"][name].items():
            by_seed = results.by_seed("failures", name + suffix, metric)
            limits = POSITIVE if metric == "failures" else SHARE
            yield PublishedValue(
                "Table 1", f"{label}: {_words(metric)}", published, by_seed, limits
            )

    for source, metric in ("Table 6", "s_center"), ("Table 7", "s_within"):
        for name, label in MAIN.items():
            for key, published in ADDITION[metric][name].items():
                group = "carry_in" if key == "carry" else key
                by_seed = results.by_seed("geometry", name + suffix, metric, group=group)
                quantity = f"{label}: {metric.capitalize()} by {_words(group)}"
                yield PublishedValue(source, quantity, published, by_seed, SIGNED_SHARE)

    for name, label in MAIN.items():
        for site, published in ADDITION["svm"][name].items():
            by_seed = results.by_seed("svm_decoding", name + suffix, "accuracy", site=site)
            yield PublishedValue(
                "Table 3", f"{label}: SVM {_words(site)}", published, by_seed, SHARE
            )

    for source, metric in ("Table 4", "pc1_cosine"), ("Table 5", "linear_alignment"):
        for name, label in MAIN.items():
            published, _ = ADDITION[metric][name]
            by_seed = results.by_seed("alignment", name + suffix, metric)
            yield PublishedValue(source, f"{label}: {_words(metric)}", published, by_seed, SHARE)
