"""Users' own components: those on the manual's page, and those that must be refused."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import numpy as np
import optax
import pandas as pd
import pytest
from helpers import (
    BRIEF,
    ROOT,
    assert_close,
    assert_same,
    cli,
    code_blocks,
    planted,
    shipped,
    train,
)

import arithjax
from arithjax import ArithjaxError
from arithjax.config import components, resolve
from arithjax.edits import Edit
from arithjax.toolkit.analyzing import applies

PAGE = ROOT / "docs/extending.md"
MODELS = ROOT / "docs/models.md"
FILES = "lion", "cosine", "sparsity", "optimizers", "check", "main"
FILES += "bilinear", "recurrent", "quadratic"
RECURRENT = {"model": {"name": "recurrent", "width": 8}}


@pytest.fixture(autouse=True)
def page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in zip(FILES, code_blocks(PAGE) + code_blocks(MODELS), strict=True):
        assert code.count("\n") < 40
        (tmp_path / f"{name}.py").write_text(code)


@pytest.mark.long
def test_the_pages_commands_run(capsys, tmp_path):
    notes = []
    for command in (code_blocks(PAGE, "sh")[0] + code_blocks(MODELS, "sh")[0]).splitlines():
        status, _, note = cli(capsys, *command.split()[1:])
        assert status == 0, note
        notes.append(note)
    paths = {0: "table kernel", 1: "general kernel", 4: "general kernel", 5: "Flax model"}
    for index, path in paths.items():
        assert f"by the {path}" in notes[index]

    run = arithjax.load("runs/lion")
    units = run.activations(run.held_out, "mlp_units", digit=1)["mlp_units"]
    assert_close(
        pd.read_csv(run.path / "analysis/sparsity.csv").value.to_numpy(),
        (units <= 0.01).mean((1, 2)),
    )
    assert arithjax.load("runs/cosine").predict("1+2", decoder="entropy").shape == (2, 1)
    (claim,) = pd.read_csv("runs/optimizers-tiny/report/tables/claims.csv").itertuples()
    assert (claim.Claim, claim.Seeds) == ("Muon is more accurate", 2)
    assert "Does Muon learn" in (tmp_path / "runs/optimizers-tiny/report.html").read_text()


@pytest.mark.long
def test_the_pages_analysis_obeys_the_laws(capsys, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    runpy.run_path("check.py")
    assert capsys.readouterr().out.count("holds") >= 7


@pytest.mark.long
def test_gromovs_mlp_groks_and_fourier_finds_the_frequencies_of_its_neurons(optimized):
    components.import_file("quadratic.py")
    settings = {"model.name": "gromov", "train.steps": 1500, "eval.every": 20}
    run = train(
        "grokking:quick", "run", settings | {"checkpoint": {"per_decade": 0, "every": None}}
    )
    steps = arithjax.analyze(run, "thresholds", thresholds=0.99).query("metric == 'steps'")
    by_split = steps.pivot(index="seed", columns="split", values="value")
    assert (by_split.held_out >= 5 * by_split.train).tolist() == [True, True]
    table, spectra = arithjax.analyze(run, "fourier"), run.params()["Embed_0"]["embedding"][:, :53]
    for seed, power in zip(run.seeds, abs(np.fft.rfft(spectra, axis=1)[:, 1:]) ** 2, strict=True):
        own = table[table.seed == seed].set_index("metric")
        keys, share = set(own.frequency["key_frequency"]), own.value["power_share"]
        assert np.corrcoef(share**0.5, power.sum(axis=1))[0, 1] > 0.8
        assert len(keys) > 13 and keys <= set(power.argmax(axis=0) + 1)
        assert own.value["restricted_loss"] < 0.01 and own.value["excluded_loss"] > 1
    untrained = arithjax.analyze(run.untrained(), "fourier")
    assert untrained.query("metric == 'key_frequencies'").value.tolist() == [0, 0]


def test_a_users_model_and_optimizer_resume_bit_for_bit(tmp_path):
    for name in "lion", "recurrent":
        components.import_file(f"{name}.py")
    own = RECURRENT | {"optimizer": {"name": "lion", "grokfast": 2}}
    own |= {"objective.name": "mdm"}
    straight = train("grokking:tiny", "straight", own)
    train("grokking:tiny", "cut", own | {"train.steps": 7})
    assert_same(train("grokking:tiny", "cut", own).params(), straight.params())
    assert json.loads((tmp_path / "cut/run.json").read_text())["format"] == 3


def test_a_users_model_is_swept_edited_and_analysed():
    components.import_file("recurrent.py")
    config = arithjax.preset("c2:ar,tiny", RECURRENT | {"data.size": 1000, "train.steps": 10})
    table = arithjax.sweep(config, {"optimizer.weight_decay": [0, 30]}, "sweep", progress=False)
    norms = table.query("metric == 'weight_norm'").groupby("optimizer.weight_decay").value.mean()
    assert norms[30] < 0.6 * norms[0]

    run = arithjax.load("sweep/weight_decay=0.0")
    assert run.activation_names == ("embedding", "post_attention", "post_mlp", "logits")
    erased = run.activations("1+2", "logits", digit=1, edits=Edit("post_mlp", lambda x: 0 * x))
    assert_close(erased["logits"][:, 0], run.params()["Dense_2"]["bias"])
    missing = {"patching": "'head_mix'", "attention": "'pattern'", "attribution": "not recurrent"}
    missing["edges"] = "not recurrent"
    for name, words in missing.items():
        with pytest.raises(ArithjaxError, match=words):
            arithjax.analyze(run, name)
    patched = arithjax.analyze(run, "patching", site="post_mlp", size=8)
    assert_close(patched.query("metric == 'whole_effect'").value, np.ones(2), 1e-2)
    for name, analysis in shipped("analysis").items():
        if applies(analysis, run) and name not in missing:
            assert set(arithjax.analyze(run, name, **BRIEF.get(name, {})).seed) == {0, 1}, name
    with pytest.raises(ArithjaxError, match=r"cannot express model\.name=recurrent"):
        arithjax.to_hooked_transformer(run)


class Plain(nn.Module):
    vocab_size: int
    peeks: bool = False

    @nn.compact
    def __call__(self, tokens, hooks):
        x = nn.Embed(self.vocab_size, 4)(tokens)
        return nn.Dense(self.vocab_size)(x + self.peeks * x.mean(axis=1, keepdims=True))


class Bare(arithjax.Model):
    name = "bare"

    peeks: bool = False
    extra: int = 0

    def module(self, vocab_size, length, causal):
        return Plain(vocab_size + self.extra, self.peeks)


def test_what_is_missing_is_named(monkeypatch):
    run = train("c2:ar,tiny", "run", {"model.name": "bare", "train.precision": "bfloat16"})
    with pytest.raises(ArithjaxError, match=r"named 'post_attention'.* only logits"):
        arithjax.analyze(run, "alignment")
    monkeypatch.delitem(components.registered("model"), "bare")
    with pytest.raises(ArithjaxError, match=r"model\.name 'bare'.*--import=FILE"):
        arithjax.load("run")


@pytest.mark.parametrize(
    ("model", "message"), [({"peeks": True}, "later tokens"), ({"extra": 1}, "logits of shape")]
)
def test_a_model_that_would_mislead_is_refused(tmp_path, model, message):
    with pytest.raises(ArithjaxError, match=message):
        train("c2:ar,tiny", "run", {"model": {"name": "bare"} | model})
    assert not (tmp_path / "run").exists()


def test_a_model_that_cannot_hide_padding_is_refused_where_it_would_read_it(tmp_path):
    with pytest.raises(ArithjaxError, match="needs padding_mask"):
        train("length:learned,tiny", "run", {"model.name": "bare", "objective.name": "mdm"})
    assert not (tmp_path / "run").exists()


class Twice(nn.Module):
    vocab_size: int

    @nn.compact
    def __call__(self, tokens, hooks):
        x, block = nn.Embed(self.vocab_size, 4)(tokens), nn.Dense(4)
        for _ in range(2):
            x += hooks("update", nn.tanh(block(x)))
        return nn.Dense(self.vocab_size)(x)


def test_a_repeated_hook_is_numbered_and_an_edit_of_the_model_is_noticed(monkeypatch):
    class Looped(arithjax.Model):
        name = "looped"

        def module(self, vocab_size, length, causal):
            return Twice(vocab_size)

    run = planted("c2:ar,tiny", "run", {"model.name": "looped"})
    own = run.activations("15+27")
    assert list(own) == ["pass_0.update", "pass_1.update", "logits"]
    assert abs(own["pass_0.update"] - own["pass_1.update"]).max() > 0.01
    edits = [arithjax.edits.patch(name, own[name]) for name in list(own)[:2]]
    assert_close(run.activations("15+27", edits=edits), own)

    arithjax.load("run")
    monkeypatch.setattr(nn, "tanh", nn.relu)
    with pytest.raises(ArithjaxError, match="other code, which differs in the model's logits"):
        arithjax.load("run")


def test_an_optimizer_with_keys_and_injected_settings_follows_the_schedule_and_resumes():
    class Noisy(arithjax.Optimizer):
        name = "noisy"

        def transform(self, learning_rate, weight_decay):
            sgd = optax.inject_hyperparams(optax.sgd)(learning_rate)
            return optax.chain(optax.add_noise(1e-3, 0.5, key=0), sgd)

    own = {"optimizer": {"name": "noisy", "warmup_steps": 4}}
    straight = train("grokking:tiny", "straight", own)
    # The first rate is 0, and must not stay so.
    first, second, last = (straight.params(step)["unembed"]["bias"] for step in (0, 1, 20))
    assert_same(first, second)
    assert last.all()
    train("grokking:tiny", "cut", own | {"train.steps": 7})
    assert_same(train("grokking:tiny", "cut", own).params(), straight.params())


def test_switching_a_component_keeps_only_what_the_two_share():
    config = arithjax.preset("c2:tiny", {"optimizer": {"name": "sgd", "momentum": 0.5}})
    assert (
        vars(resolve(config).optimizer).items() >= {"learning_rate": 3e-3, "momentum": 0.5}.items()
    )
    with pytest.raises(ArithjaxError, match=r"Unknown setting 'optimizer\.beta1'"):
        resolve(arithjax.preset("c2:tiny", {"optimizer": {"name": "sgd", "beta1": 0.5}}))


def test_names_are_not_taken_silently():
    with pytest.raises(ArithjaxError, match="belongs to one that arithjax ships"):
        type("Mine", (arithjax.Optimizer,), {"name": "AdamW"})
    first = type("First", (arithjax.tasks.Gcd,), {"name": "twice"})
    config = arithjax.preset("custom:tiny", task=first)
    with pytest.warns(UserWarning, match="now means Second, and no longer First"):
        type("Second", (arithjax.tasks.Gcd,), {"name": "twice"})
    assert type(resolve(config).task) is first
    with pytest.raises(ArithjaxError, match="Nameless needs a `name` of its own"):
        arithjax.preset("custom:tiny", task=type("Nameless", (first,), {}))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"seed": [0, 1], "value": 1}, "lacks metric"),
        ({"seed": [0, 2], "metric": "m", "value": 1}, "gave seed 2"),
        ({"seed": [0, 0], "metric": "m", "value": [1, 2]}, "several values of one metric"),
        ({"seed": [0, 1], "metric": "m", "value": 1, "mean": 2}, "column 'mean'"),
    ],
)
def test_a_functions_table_is_checked(ar, table, message):
    with pytest.raises(ArithjaxError, match=message):
        arithjax.analyze(ar, lambda run, step: table)


def test_an_error_in_a_users_file_shows_its_line(ar, capsys, tmp_path):
    code = (tmp_path / "sparsity.py").read_text().replace("self.below)", "self.blow)")
    (tmp_path / "sparsity.py").write_text(code)
    status, _, error = cli(
        capsys, "analyze", "sparsity", "--import=sparsity.py", "--workdir", ar.path
    )
    assert (status, error.count("\n")) == (1, 1)
    assert error.startswith("error: sparsity.py, line 14, in measure: silent =")


@pytest.mark.slow
def test_an_absl_script_hands_its_config_over(ar):
    flags = (
        f"--config={ROOT}/configs/c2.py:ar,tiny",
        "--config.seeds=(1,)",
        "--config.train.epochs=3",
        "--config.data.train_file=sums.txt",
    )
    Path("sums.txt").write_text("".join(f"{n}+1\n" for n in range(320)))
    subprocess.run([sys.executable, "main.py", *flags], check=True)
    run = arithjax.load("runs/script")
    assert (run.seeds, run.steps[-1]) == ((1,), 15)
    np.testing.assert_allclose(
        run.params(0)["embed"]["token"][0], ar.params(0)["embed"]["token"][1], atol=1e-5
    )


def test_a_setting_may_not_be_named_kind():
    with pytest.raises(arithjax.ArithjaxError, match=r"Sorting\.kind is a name that arithjax uses"):

        class Sorting(arithjax.SequenceTask):
            name = "sorting"
            kind: str = "ascending"
