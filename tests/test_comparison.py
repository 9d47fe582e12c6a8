import numpy as np
import pandas as pd
import pytest
from helpers import cli
from scipy import stats

import arithjax
from arithjax import ArithjaxError
from arithjax.comparison.significance import difference, holm, seeds_needed
from arithjax.reporting.phases import phases
from arithjax.toolkit.plots import select


def table(values, seeds=None, step=100, metric="score", **groups):
    seeds = range(len(values)) if seeds is None else seeds
    return pd.DataFrame({"seed": seeds, "step": step, "metric": metric, "value": values} | groups)


def test_shared_seeds_are_paired_and_others_get_welchs_test():
    a, b, c = (np.random.default_rng(n).normal(n / 9, n, n) for n in (6, 7, 9))
    runs = {"a": table(a), "b": table(b)[::-1], "c": table(c, range(5, 14))}
    found = arithjax.compare(runs, "any")
    tests = stats.ttest_rel(b[:6], a), stats.ttest_ind(c, a, equal_var=False)
    assert found[["run", "test", "seeds"]].to_numpy().tolist() == [
        ["b", "paired", 6],
        ["c", "welch", 9],
    ]
    expected = [[*test.confidence_interval(), test.pvalue] for test in tests]
    np.testing.assert_allclose(found[["low", "high", "p_value"]], expected)
    np.testing.assert_allclose(found.difference, [b[:6].mean() - a.mean(), c.mean() - a.mean()])


def test_a_saved_table_survives_a_spreadsheet(tmp_path):
    rows = "Seed ;Step; METRIC;value", "0;100;score ;3", "1;100; score;5", ";;;", "2;100;score;10"
    (tmp_path / "b.csv").write_text("\r\n".join(rows), "utf-8-sig")
    found = arithjax.compare({"a": table([1, 2, 3]), "b": tmp_path / "b.csv"}, "any")
    assert found[["seeds", "difference"]].to_numpy().tolist() == [[3, 4]]


def test_a_title_and_a_column_of_remarks_change_nothing(tmp_path):
    rows = ["My results,,,,,", "seed,step,metric,value,Kind,note"]
    rows += [f"{n % 3},100,score,{n * n},{'xy'[n // 3]},remark {n}" for n in range(6)]
    (tmp_path / "b.csv").write_text("\n".join(rows))
    ours = table(np.zeros(6), [0, 1, 2] * 2, kind=list("xxxyyy"))
    found = arithjax.compare({"a": ours, "b": tmp_path / "b.csv"}, "any")
    assert dict(zip(found.kind, found.difference, strict=True)) == pytest.approx(
        {"x": 5 / 3, "y": 50 / 3}
    )


@pytest.mark.parametrize(("seeds", "shift", "p"), [(2, 0, 0.5), (6, 0, 2 / 64), (3, 10, 2 / 20)])
def test_ties_get_an_exact_test_and_no_interval(seeds, shift, p):
    runs = {"a": table([250] * seeds), "b": table([500] * seeds, range(shift, shift + seeds))}
    (row,) = arithjax.compare(runs, "any").itertuples()
    assert (row.p_value, row.test, np.isnan([row.low, row.high]).all()) == (p, "exact", True)


def test_each_sides_step_and_decoder_and_all_that_is_left_out_are_shown():
    first = table([1, 2, 4, 1, 1, 2], [0, 1, 2] * 2, 10, decoder="margin", kind=list("xxxyyy"))
    second = table([2, np.nan, 7], step=20, decoder="greedy", kind="x")
    found = arithjax.compare({"a": first, "b": second}, "any").set_index("kind")
    sides = found.loc["x", ["baseline_step", "step", "baseline_decoder", "decoder"]]
    assert sides.tolist() == [10, 20, "margin", "greedy"]
    assert found.loc["x", ["difference", "seeds", "missing"]].tolist() == [2, 2, 1]
    assert np.isnan(found.difference["y"])


def test_saved_tables_by_head_are_paired_only_on_request():
    runs = {"a": table([1, 2, 3], head=0), "b": table([2, 4, 6], head=0)}
    with pytest.raises(ArithjaxError, match="heads can be matched only between runs"):
        arithjax.compare(runs, "any")
    assert arithjax.compare(runs, "any", heads="own").difference.item() == 2


def test_holm():
    assert holm([0.04, np.nan, 0.01, 0.03, 0.6]).tolist() == pytest.approx(
        [0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True
    )


@pytest.mark.long
@pytest.mark.parametrize("seeds", [4, 10, 30])
@pytest.mark.parametrize("shift", [0, 100])
def test_intervals_cover_95_percent(seeds, shift):
    draws = np.random.default_rng(seeds).normal(size=(5000, 2, seeds))
    index = pd.RangeIndex(seeds)
    rows = [difference(pd.Series(a, index), pd.Series(1 + 2 * b, index + shift)) for a, b in draws]
    assert 0.94 <= np.mean([row["low"] <= 1 <= row["high"] for row in rows]) <= 0.96


@pytest.mark.parametrize("effect", [0.2, 0.5, 1.2])
def test_the_seeds_needed_give_80_percent_power(effect):
    def power(n):
        return stats.nct.sf(stats.t.ppf(0.975, n - 1), n - 1, effect * n**0.5)

    needed = seeds_needed(effect**2, paired=True)
    assert power(needed - 2) < 0.8 < power(needed) + 0.01


def test_only_an_inconclusive_difference_asks_for_seeds():
    runs = {
        "a": table([0, 0, 0, 0]),
        "b": table([1, -1, 2, 0]),
        "c": table([1, 1.1, 1, 1]),
        "d": table([0] * 4),
    }
    found = arithjax.compare(runs, "any")
    assert found.seeds_needed.fillna(0).tolist() == [55, 0, 0]
    assert found.p_value.iloc[2] == 1


def test_seeds_that_never_get_there_are_censored_at_the_shorter_runs_end():
    def thresholds(steps, last):
        reached = pd.Series(steps).dropna()
        never = table(pd.isna(steps).astype(float), step=last, metric="never_reached")
        return pd.concat([never, table(reached.to_numpy(), reached.index, last, "steps")])

    runs = {"a": thresholds([10, 20, None], 100), "b": thresholds([40, 150, None], 200)}
    (row,) = arithjax.compare(runs, "thresholds", metric="steps").itertuples()
    assert (row.seeds, row.censored, row.baseline_censored) == (3, 2, 1)
    assert row.difference == pytest.approx((30 + 80 + 0) / 3)


def test_runs_and_their_saved_tables_compare_alike_by_their_default_decoders(
    ar, mdm, capsys, tmp_path
):
    found = arithjax.compare(
        {"ar": ar, "mdm": mdm.path}, "accuracy", metric="exact_match_by_cascade"
    )
    for name, run in ("ar", ar), ("mdm", mdm):
        cli(
            capsys,
            "analyze",
            "accuracy",
            "--workdir",
            run.path,
            "--output",
            tmp_path / name,
            "--decoders",
            ",".join(run.decoders[:2]),
        )
    assert found.cascade.tolist() == sorted(set(ar.task.feature_table(ar.held_out).cascade))

    saved = [f"{name}={tmp_path / name / 'accuracy.csv'}" for name in ("ar", "mdm")]
    status, output, _ = cli(
        capsys, "compare", "accuracy", *saved, "--metric=digit_accuracy", "--output", tmp_path
    )
    assert (status, "paired" in output) == (0, True)
    first, second = (
        select(
            arithjax.analyze(run, "accuracy", decoders=run.decoders[0]), "digit_accuracy"
        ).value.mean()
        for run in (ar, mdm)
    )
    assert pd.read_csv(tmp_path / "accuracy-digit_accuracy.csv").difference.item() == pytest.approx(
        second - first, abs=1e-6
    )
    assert (tmp_path / "accuracy-digit_accuracy.png").is_file()


def test_the_log_is_compared_at_the_last_step_or_at_each(ar, mdm):
    runs = {"ar": ar, "mdm": mdm}
    first, second = (select(run.metrics, "loss", step=20).value.mean() for run in (ar, mdm))
    assert arithjax.compare(runs, "metrics", metric="loss").difference.item() == pytest.approx(
        second - first
    )
    assert arithjax.compare(runs, "metrics", metric="loss", step="all").step.tolist() == [10, 20]
    assert (
        len(arithjax.plot_comparison(runs, "metrics", metric="loss", step="all").axes[0].lines) == 4
    )
    for options, message in ({}, "Name the metric"), ({"metric": "los"}, "Did you mean 'loss'"):
        with pytest.raises(ArithjaxError, match=message):
            arithjax.compare(runs, "metrics", **options)


def test_each_seed_has_a_phase():
    curves = {
        "train_accuracy": [(1, 1), (1, 1), (1, 1), (0, 0.5)],
        "held_out_accuracy": [(1, 1), (0, 1), (0, 0.5), (0, 0)],
    }
    log = pd.concat(
        table([x[i] for x in seeds], step=step, metric=name)
        for name, seeds in curves.items()
        for i, step in enumerate((10, 50))
    )
    assert phases(log).tolist() == ["generalises", "groks", "memorises", "no fit"]
