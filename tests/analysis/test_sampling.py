import math

import numpy as np
import pandas as pd
import pytest

import arithjax
from arithjax.analysis.sampling import frontier, pass_at_k
from arithjax.decoders import Random, Threshold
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


def test_a_decoders_label_means_the_same_in_every_run(mdm, tmp_path):
    config = arithjax.preset("c2_resampled:mdm,tiny", {"objective.tokens_per_step": 4})
    runs = {"a": mdm, "b": arithjax.from_params(config, mdm.params(), tmp_path)}
    decoders = [Random(1), "random:tokens_per_step=4"]
    tables = {
        k: arithjax.analyze(x, "accuracy", decoders=decoders, size=20) for k, x in runs.items()
    }
    found = arithjax.compare(tables, "accuracy", metric="digit_accuracy", decoders=decoders)
    assert found.decoder.tolist() == ["random:tokens_per_step=1", "random:tokens_per_step=4"]
    assert not found.difference.any()


def test_objectives_and_settings_are_compared(ar, mdm):
    options = {"metric": "forward_passes", "size": 20, "samples": 1}
    assert arithjax.compare({"a": ar, "b": mdm}, "sampling", **options).difference.tolist() == [0]
    table = arithjax.analyze(mdm, "sampling", decoders="random", size=20, samples=1)
    sides = {k: table[table.setting == f"tokens_per_step={k}"] for k in (1, 4)}
    assert arithjax.compare(sides, "sampling", metric="forward_passes").difference.tolist() == [-6]
    both = {"a": table, "b": table}
    assert len(arithjax.compare(both, "sampling", metric="exact_match", decoders=Random(2))) == 1


def test_two_decoders_of_one_name_are_refused(mdm):
    def twin():
        class Twin(arithjax.Decoder):
            name = "twin"

        return Twin

    with pytest.raises(arithjax.ArithjaxError, match="2 of these decoders are named 'twin'"):
        arithjax.analyze(mdm, "accuracy", decoders=[twin(), twin()()])
