"""What the report shows of one seed: heads and components have no order that seeds share."""

import numpy as np
import pandas as pd

from arithjax import Run
from arithjax.errors import NotEnoughData
from arithjax.toolkit import Samples, answer_input, last_layer

_DIGIT, _PROBLEMS = 2, 128


def pair_group(run: Run, step: int) -> pd.DataFrame:
    """The best-filled pair group, in its own first two principal components."""
    index, samples = run.healthy(step).argmax(), Samples(run, digit=_DIGIT)
    problems = run.training_set.take(index)
    features = samples.features_of(problems)
    pair = pd.crosstab(features["pair"], features["carry_in"]).min(axis="columns").idxmax()
    if (chosen := (features["pair"] == pair).to_numpy()).sum() < 3:
        raise NotEnoughData("No pair group has three examples.")
    vectors = samples.activations(problems.take(chosen), last_layer(run, "post_attention"), step)
    points, spread, _ = np.linalg.svd(
        vectors[index] - vectors[index].mean(axis=0), full_matrices=False
    )
    groups = {
        "seed": run.seeds[index],
        "pair": pair,
        "carry_in": features["carry_in"][chosen].to_numpy(),
    }
    each = pd.DataFrame(groups | {"pc1": points[:, 0] * spread[0], "pc2": points[:, 1] * spread[1]})
    rows = each.reset_index(names="example").melt([*groups, "example"], var_name="metric")
    shares = spread[:2] ** 2 / (np.square(spread).sum() or 1)
    totals = {"seed": run.seeds[index], "metric": ["pc1_share", "pc2_share"], "value": shares}
    return pd.concat([rows, pd.DataFrame(totals)])


def answer_attention(run: Run, step: int) -> pd.DataFrame:
    """The first layer's mean attention, from the position that predicts each digit."""
    index, problems = run.healthy(step).argmax(), run.held_out.take(slice(_PROBLEMS))
    site = next(name for name in run.activation_names if name.endswith("pattern"))
    pattern = run.activations(problems, site, step, answer_input=answer_input(run))[site][index]
    first, length = run.position(problems, slot=0)[0], problems.answer.shape[1]
    mean = pattern[:, :, first : first + length].mean(axis=0)
    head, slot, key = np.indices(mean.shape).reshape(3, -1)
    columns = {"seed": run.seeds[index], "metric": "attention", "value": mean.ravel()}
    return pd.DataFrame(columns | {"head": head, "slot": slot, "key": key})
