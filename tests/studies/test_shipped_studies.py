import itertools
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, cli, shipped, trainer

import arithjax
from arithjax.config import make_config, resolve
from arithjax.papers.addition import claims as addition_claims
from arithjax.papers.addition import nearness, readings, recipes, retraining
from arithjax.papers.addition.conditions import READINGS_CONDITIONS
from arithjax.papers.collatz import conditions as collatz_conditions
from arithjax.papers.collatz.measures import speedup
from arithjax.papers.grokking import GrokkingStudy
from arithjax.studies import cache
from arithjax.studies.page import report_of
from arithjax.studies.results import Results
from arithjax.studies.saved import read_results
from arithjax.training.capacity import size_in_bytes
from arithjax.training.writer import checkpoint_steps

STUDIES = shipped("study")


def check_page(path, tables, figures):
    page = path.read_text()
    assert 3 <= page.partition("<figure")[0].count("<li>") <= 5
    assert not re.search(r"± 0\.000 |\+ C2|\w - \w|Pearson.s r over", page.partition("<body")[2])
    text = re.sub(r'src="data:[^"]*"', "", page)
    for low, high in re.findall(
        r"\[([^ ]+), ([^ ]+)\]", (path.parent / "report/tables/table_1.csv").read_text()
    ):
        assert 0 <= float(low.replace(",", "")) <= float(high.replace(",", ""))
    assert not re.search(r"(?i)\bnan\b|https?:", text)
    assert page.count("<img") == len(list(path.parent.glob("report/figures/*.pdf"))) == figures
    assert page.count("<table") == len(list(path.parent.glob("report/tables/*.tex"))) == tables


def check_claim(folder, statement, values):
    """Against the mean and Student's interval of two seeds' values."""
    claims = pd.read_csv(folder / "report/tables/claims.csv").set_index("Claim")
    text = claims.loc[statement, "Ours [95% interval]"].replace("\N{MINUS SIGN}", "-")
    mean, reach = np.mean(values), 12.7062 * np.ptp(values) / 2
    assert reach > 0
    found = [float(x) for x in re.findall(r"-?\d[\d.e-]*", text)]
    assert found == pytest.approx(np.clip([mean, mean - reach, mean + reach], -1, 1), abs=1e-3)


@pytest.mark.parametrize(
    ("study", "scale"), [(name, scale) for name in STUDIES for scale in STUDIES[name].scales]
)
def test_every_condition_resolves_and_follows_its_source(study, scale):
    earlier = {}
    for one in STUDIES[study]().conditions(scale):
        config = resolve(
            arithjax.preset(one.preset, dict(one.overrides) | {"init.run": one.source})
        )
        assert one.name not in earlier
        assert one.source is None or set(one.parts) <= set(earlier[one.source].parts)
        assert bool(config.init.copy) == bool(one.source)
        earlier[one.name] = one


@pytest.mark.parametrize("scale", ["quick", "tiny"])
def test_the_width_control_matches_depth_4(scale):
    by_name = {one.name: one for one in collatz_conditions.conditions(scale)}
    deep, wide = (
        size_in_bytes(trainer(by_name[n].preset, by_name[n].overrides).network.shapes)
        for n in ("depth_4", "width_control")
    )
    assert wide == pytest.approx(deep, rel=0.01)


@pytest.mark.long
def test_the_addition_study_runs_in_parts_and_reuses_them(capsys, tmp_path, monkeypatch):
    command = "reproduce", "--study=Addition", "--scale=tiny", "--workdir", tmp_path
    assert cli(capsys, *command, "--only=retraining")[0] == 0
    assert not (tmp_path / "runs/ar_c2_sequence").exists()
    analysed, analyze = [], cache.analyze
    monkeypatch.setattr(
        cache,
        "analyze",
        lambda run, what, **k: analysed.append((run.path.name, what)) or analyze(run, what, **k),
    )
    status, output, _ = cli(capsys, *command, "--only=loss_span")
    assert (status, output) == (0, f"Report: {tmp_path / 'report.html'}\n")
    # A function's table is never kept.
    named = {run for run, what in analysed if isinstance(what, str)}
    assert named == {"ar_c2_sequence", "ar_resampled_sequence", "mdm_c2_sequence"}
    check_page(tmp_path / "report.html", tables=16, figures=9)
    table = pd.read_csv(tmp_path / "report/data/alignment.csv")
    aligned = table.query("metric == 'linear_alignment' and step == 20").groupby("condition").value
    gain = aligned.get_group("ar_resampled").to_numpy() - aligned.get_group("ar_c2").to_numpy()
    check_claim(tmp_path, "Resampling raises AR's alignment", gain)

    shutil.copytree(tmp_path / "report/data", tmp_path / "elsewhere/report/data")
    assert cli(capsys, *command[:-1], tmp_path / "elsewhere", "--report-only")[0] == 0
    assert (tmp_path / "elsewhere/report.html").read_text() == (
        tmp_path / "report.html"
    ).read_text()
    assert "holds another study or scale" in cli(capsys, *command[:2], "--workdir", tmp_path)[2]


@pytest.mark.long
def test_the_collatz_report_has_every_part(collatz, tmp_path):
    """One trained run stands in for all, since each would need a compilation of its own."""
    conditions = collatz_conditions.conditions("tiny")
    tables = {
        name: arithjax.analyze(collatz, name, step="10,20") for name in conditions[0].analyses
    }
    tables["accuracy"]["kind"] = "all"  # A feature of GCD's.
    tables["probes"]["value"] *= 1 - 0.1 * tables["probes"]["seed"]  # Or the two seeds tie.
    tables["size"] = arithjax.analyze(collatz, collatz_conditions._size)
    tables["metrics"], names = collatz.metrics, [one.name for one in conditions]
    by_condition = {analysis: dict.fromkeys(names, table) for analysis, table in tables.items()}
    labels = {one.name: one.label for one in conditions}
    configs = dict.fromkeys(names, collatz.config)
    results = Results("tiny", set(collatz_conditions.PARTS), labels, configs, by_condition)
    check_page(report_of(STUDIES["collatz"](), results).write(tmp_path), tables=12, figures=14)
    probes = tables["probes"].query(
        "metric == 'accuracy' and site == 'encoder.final' and step == 20"
    )
    by_bit = probes.pivot(index="seed", columns="target", values="value")
    check_claim(tmp_path, "Coarse residues come before fine ones", by_bit.bit_2 - by_bit.bit_4)


def test_claims_pair_seeds_and_judge_direction_and_size_apart(ar):
    def table(values, decoder):
        rows = [(seed, 20, "exact_match", value, decoder, 6) for seed, value in values.items()]
        return pd.DataFrame(rows, columns=["seed", "step", "metric", "value", "decoder", "n_carry"])

    base = {0: 0.1, 1: 0.5, 2: 0.3, 3: 0.7}
    lead = {seed: base[seed] + 0.05 + seed / 1000 for seed in reversed(base)}
    tables = {
        name: table(lead, "random") if "mdm" in name else table(base, "greedy")
        for name in addition_claims.MAIN
    }
    results = Results("tiny", {"main"}, {}, dict.fromkeys(tables, ar.config), {"accuracy": tables})
    _, direction, size = itertools.islice(addition_claims.paper_claims(results), 3)
    assert (direction.statement, direction.verdict, size.verdict) == (
        "MDM beats AR on C2",
        "supported",
        "contradicted",
    )
    assert direction.result.mean == pytest.approx(0.0515)


def test_a_reading_reproduces_the_paper_only_with_all_three_values_at_its_length():
    conditions = {one.name: one for one in STUDIES["addition"]().conditions("paper")}
    # Each condition has an accuracy at six carries, and a number of failures.
    planted = {
        "ar_c2": (0.24, 335),
        "mdm_c2": (0.4, 100),
        "ar_c2_minibatch": (0.5, 340),
        "mdm_c2_minibatch": (0.5, 100),
        "ar_c2_sequence": (0.34, 340),
    }

    def report(epochs):
        configs = {}
        tables = {"accuracy": {}, "failures": {}, "alignment": {}}
        for name, (score, failures) in planted.items():
            config = resolve(make_config(conditions[name].config(), {"train.epochs": epochs}))
            configs[name] = config
            decoder = addition_claims.main_decoder(name)
            tables["accuracy"][name] = table(
                config, "exact_match", score, n_carry=6, decoder=decoder
            )
            tables["failures"][name] = table(config, "failures", failures)
            tables["alignment"][name] = table(config, "linear_alignment", 0.674)
        ((_, caption, rows),) = readings.shown(Results("paper", set(), {}, configs, tables))
        return caption, [row["Epochs"] for row in rows]

    def table(config, metric, value, **groups):
        # Student's interval of these four is the value, give or take a fiftieth.
        values = value * (1 + 0.01 * np.array([-1, -1, 1, 1]))
        where = {"seed": range(4), "step": config.total_steps, "metric": metric}
        return pd.DataFrame(where | {"value": values} | groups)

    caption, epochs = report(5000)
    missed = "AR's loss on the answer, the intervals leave out the published value of"
    assert f"a full batch and {missed} AR's failures." in caption
    assert f"batch 64 and {missed} MDM's lead." in caption
    assert "batch 64 and AR's loss on the whole sequence, the intervals contain all" in caption
    assert epochs == ["5,000"] * 4
    caption, epochs = report(400)
    assert "With " not in caption and epochs == ["400", "400", "400", "5,000"]


@pytest.mark.parametrize("scale", STUDIES["addition"].scales)
def test_only_the_paper_scales_main_and_retrained_runs_have_a_full_batch(scale):
    for one in STUDIES["addition"]().conditions(scale):
        config = resolve(make_config(one.config(), {"init.run": one.source}))
        is_full = scale == "paper" and not one.name.endswith(("_minibatch", "_sequence"))
        assert config.batch_size == (1600 if is_full else 64), one.name
        if scale == "paper" and one.name in READINGS_CONDITIONS:
            saved = {step / config.steps_per_epoch for step in checkpoint_steps(config)}
            assert saved >= {500, 1000, 2000, 5000}, one.name


def test_the_paper_scale_refuses_a_batch_size_that_its_labels_would_misname(tmp_path):
    with pytest.raises(arithjax.errors.InputError, match=r"sets train\.batch_size itself"):
        arithjax.reproduce("addition", "paper", tmp_path, overrides={"train.batch_size": 128})


def test_each_published_value_names_the_batch_size_whose_mean_is_nearer():
    results = read_results(ROOT / "docs/results/addition-paper", "addition", "paper")
    for name, failures in ("ar_c2", 300), ("ar_c2_minibatch", 380):
        table = results.tables["failures"][name]
        table.loc[table.metric == "failures", "value"] = failures
    ((_, caption, rows),) = nearness.shown(results)
    by_quantity = {row["Quantity"]: row for row in rows}
    row = by_quantity["AR on C2: failures"]
    assert (row["Published"], row["Full batch"], row["Batch 64"]) == (342.9, "300.0", "380.0")
    assert row["Nearer"] == "Batch 64"
    assert by_quantity["resampled AR: carry state share"]["Nearer"] == "neither"
    # Two leads; and for four conditions, 4 + 4 + 4 + 2 + 1 + 1 values from the tables.
    assert len(by_quantity) == 66 and "66 published values" in caption


def test_the_order_after_retraining_is_judged_at_each_carry_count():
    results = read_results(ROOT / "docs/results/addition-paper", "addition", "paper")
    for name in "ar_resampled_retrain", "mdm_resampled_retrain":
        table = results.tables["accuracy"][name]
        # MDM's score passes AR's between three carries and four.
        table["value"] = 0.35 if name.startswith("ar") else table.n_carry.astype(float) / 10
    _, _, rows = retraining.ranking_table(results)
    assert len(rows) == 5 * 7
    assert [row["Verdict"] for row in rows[:7]] == ["contradicted"] * 4 + ["supported"] * 3


def test_the_demo_opens_with_what_it_settles():
    results = read_results(ROOT / "docs/results/addition-quick", "addition", "quick")
    summary = report_of(STUDIES["addition"](), results).summary()
    findings = [line for line in summary.splitlines() if line.startswith("- ")]
    assert findings[0].startswith("- Resampling raises AR's alignment.")
    assert findings[-1].startswith('- These runs do not settle "MDM beats AR on C2"')


def test_a_seed_that_never_reaches_the_threshold_counts_at_the_last_step(collatz):
    def log(*values):
        rows = [
            (seed, step, "held_out_accuracy", x)
            for seed, row in enumerate(values)
            for step, x in zip((5, 10), row, strict=True)
        ]
        return pd.DataFrame(rows, columns=["seed", "step", "metric", "value"])

    logs = {"slow": log((0.1, 0.8), (0.1, 0.2)), "fast": log((0.9, 0.9), (0.7, 0.9))}
    results = Results("tiny", set(), {}, dict.fromkeys(logs, collatz.config), {"metrics": logs})
    assert speedup(results, "fast", "slow").tolist() == [2, 4]


@pytest.mark.long
def test_the_grokking_study_reports_its_circuit_fractions_and_race(tmp_path):
    path = arithjax.reproduce("grokking", "tiny", tmp_path, progress=False)
    figures = {path.stem for path in tmp_path.glob("report/figures/*.png")}
    assert figures == {"circuit", "landscape", "fractions", "race", "training"}
    assert path.read_text().count('class="claim"') == 14
    assert "decay 0.3 to 1, counting the last step for 4 model(s)" in path.read_text()
    claims = pd.read_csv(tmp_path / "report/tables/claims.csv")
    untested = claims[claims.Verdict == "not tested"].Claim
    assert untested.str.contains("AdamW").tolist() == [False] * 2 + [True] * 4


def test_seeds_that_never_generalise_give_no_verdict_on_when_they_would():
    results = read_results(ROOT / "docs/results/grokking-quick", "grokking", "quick")

    def claim(start):
        return next(x for x in GrokkingStudy().claims(results) if x.statement.startswith(start))

    assert "counting the last step for 1 model" in claim("The circuit forms").quantity
    assert claim("Sharpness").verdict == claim("Generalising").verdict == "supported"
    # Fitting at step 1,000 and not generalising by 3,000 may still be over five times as long.
    log = results.tables["metrics"]["main"]
    log.loc[(log.metric == "train_accuracy") & (log.step < 800 + 100 * log.seed), "value"] = 0
    log.loc[log.metric == "held_out_accuracy", "value"] = 0.5
    assert claim("Generalising").result.high < 5
    assert claim("Sharpness").verdict == claim("Generalising").verdict == "not tested"
    assert claim("Sharpness").result.seeds == 0


@pytest.mark.long
def test_the_recipes_study_reports_the_recipes_that_have_run(tmp_path):
    path = arithjax.reproduce("recipes", "tiny", tmp_path, only="full_batch", progress=False)
    assert path.read_text().count('class="claim"') == 3
    assert "the nearest in failures is a full batch" in path.read_text()
    assert arithjax.load(tmp_path / "runs/mdm_c2_full_batch").config.total_steps == 10


@pytest.mark.long
def test_the_sequences_study_reports_all_of_its_parts(tmp_path):
    page = arithjax.reproduce("sequences", "tiny", tmp_path, progress=False).read_text()
    assert (page.count("<img"), page.count("<table")) == (5, 4)
    costs = pd.read_csv(tmp_path / "report/tables/tokens.csv")
    assert costs["Tokens a problem"].tolist() == [31, 40, 13, 24]
    paths = pd.read_csv(tmp_path / "report/data/path.csv").query("metric == 'filled_at'")
    steps = paths.groupby(["condition", "slot"]).value.mean()
    assert steps["ar"].tolist() == [1, 2, 3, 4] and steps["teacherless"].tolist() == [1] * 4
    assert steps["mdm"].sum() == pytest.approx(10)


@pytest.mark.long
@pytest.mark.parametrize("folder", sorted(x.name for x in ROOT.glob("docs/results/*/")))
def test_published_tables_are_rebuilt_from_their_data(folder, tmp_path):
    published = ROOT / "docs/results" / folder / "report"
    shutil.copytree(published / "data", tmp_path / "report/data")
    index = json.loads((published / "data/index.json").read_text())
    arithjax.reproduce(index["study"], index["scale"], tmp_path, report_only=True, progress=False)
    tables = list(published.glob("tables/*"))
    assert tables
    assert (published / "tables/claims.csv").exists() == (
        tmp_path / "report/tables/claims.csv"
    ).exists()
    for table in tables:
        assert (tmp_path / "report/tables" / table.name).read_bytes() == table.read_bytes()
    for figure in published.glob("figures/*"):
        assert (tmp_path / "report/figures" / figure.name).is_file()


def test_the_recipes_are_the_documented_ones():
    def recipe(config):
        rate, decay, beta2 = (
            getattr(config.optimizer, name) for name in ("learning_rate", "weight_decay", "beta2")
        )
        return rate, decay, beta2, config.total_steps, len(config.seeds), config.model.d_model

    configs = {one.name: resolve(one.config()) for one in STUDIES["recipes"]().conditions("quick")}
    for objective in "ar", "mdm":
        assert recipe(configs[f"{objective}_c2_ours"]) == (1e-3, 0.1, 0.98, 25_000, 8, 64)
        assert recipe(configs[f"{objective}_c2_pytorch"]) == (1e-3, 0.01, 0.999, 25_000, 8, 64)
        assert recipe(configs[f"{objective}_c2_no_decay"]) == (1e-3, 0, 0.98, 25_000, 8, 64)
        assert recipe(configs[f"{objective}_c2_full_batch"]) == (1e-3, 1, 0.98, 5000, 8, 64)


def test_the_nearest_recipe_is_near_for_both_models():
    values = {"only ar": (10, 40), "both": (14, 24), "mdm diverged": (10, None)}
    rows = pd.DataFrame(
        {"recipe": recipe, "model": model, "value": value}
        for recipe, pair in values.items()
        for model, value in zip(("ar", "mdm"), pair, strict=True)
    )
    assert recipes._nearest(rows, {"ar": 10, "mdm": 20}) == "both"
