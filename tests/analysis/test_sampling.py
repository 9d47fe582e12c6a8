import math

import numpy as np
import pandas as pd
import pytest

import arithjax
from arithjax.analysis.sampling import frontier, pass_at_k
from arithjax.decoders import Threshold
from arithjax.toolkit import select


@pytest.mark.parametrize("right", range(11))
def test_pass_at_k_is_the_unbiased_estimator(right):
    expected = [1 - math.comb(10 - right, k) / math.comb(10, k) for k in range(1, 11)]
    np.testing.assert_allclose(pass_at_k(np.arange(10) < right), expected, atol=1e-12)


def test_the_frontier_leaves_out_what_another_beats():
    found = {"a": (1, 0.3), "b": (1, 0.4), "c": (2, 0.4), "d": (3, 0.9), "e": (8, 0.8)}
    rows = [
        {"decoder": name, "setting": "none", "metric": metric, "value": value}
        for name, values in found.items()
        for metric, value in zip(("forward_passes", "exact_match"), values, strict=True)
    ]
    assert frontier(pd.DataFrame(rows)).decoder.tolist() == ["b", "d"]


def test_the_table_is_what_decoding_gives(mdm):
    # Leading zeros are then mostly right, and the last digit sometimes.
    params, problems = mdm.params(), [f"{a}+{b}" for a in range(5) for b in range(5)]
    params["unembed"]["bias"][:, 0] += 4
    run, decoders = mdm.with_params(params), ["right_to_left", Threshold(0.5)]
    table = arithjax.analyze(run, "sampling", problems=problems, decoders=decoders, samples=20)

    def values(metric, decoder="right_to_left", **groups):
        rows = select(table, metric, decoder=decoder, **groups)
        return rows.value.to_numpy().reshape(-1, 2) if "slot" not in groups else rows.value

    assert values("forward_passes")[:, 0].tolist() == [8, 4, 2, 1]
    assert (values("revealed_at", slot=1) == 7).all()
    true = np.array([str(sum(map(int, x.split("+")))) for x in problems])[None]
    decoded = run.decode(problems, decoder=Threshold(0.5))
    np.testing.assert_allclose(values("forward_passes", "threshold"), [decoded.passes.mean(1)])
    right = run.predict(problems, decoder=Threshold(0.5)) == true
    np.testing.assert_allclose(values("exact_match", "threshold"), [right.mean(axis=1)])
    drawn = run.predict(problems, decoder="right_to_left", temperature=1, samples=20)
    right = drawn == true[..., None]
    assert 0 < right.mean() < right.any(axis=2).mean() < 1
    np.testing.assert_allclose(values("pass_at_k", k=1), [right.mean(axis=(1, 2))])
    np.testing.assert_allclose(values("pass_at_k", k=20), [right.any(axis=2).mean(axis=1)])
    assert len(arithjax.plot_analysis(table, "sampling").axes) == 4


def test_accuracy_names_a_decoder_by_what_was_changed(mdm):
    decoders = ["threshold", Threshold(0.9), Threshold(0.5), "random:tokens_per_step=2"]
    table = arithjax.analyze(mdm, "accuracy", decoders=decoders, size=20)
    names = "threshold", "threshold:level=0.5", "random:tokens_per_step=2"
    assert tuple(table.decoder.dropna().unique()) == names
