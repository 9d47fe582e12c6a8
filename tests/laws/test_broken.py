"""Each law fails when it is broken on purpose, by a user's component or by a change to ours."""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from helpers import shipped

import arithjax
from arithjax import ArithjaxError
from arithjax.laws import LAWS, outcomes
from arithjax.laws.cases import Case, cases_for
from arithjax.reporting import saved
from arithjax.run import observing
from arithjax.storage import outputs
from arithjax.tasks.sampling import PoolSource
from arithjax.toolkit import heads
from arithjax.training import checks, probes
from arithjax.training.step import Trainer


def final(run, step, problems=None):
    problems = run.held_out if problems is None else problems
    return abs(run.activations(problems, "final", step, digit=1)["final"]).mean(axis=(1, 2))


def measuring(function, **members):
    def measure(self, run, step):
        return {"seed": run.seeds, "metric": "size", "value": function(run, step)}

    return type("Planted", (arithjax.Analysis,), {"name": "planted", "measure": measure, **members})


def kept_by_path():
    kept = {}
    return measuring(lambda run, step: kept.setdefault(run.path, final(run, step)))


def shared_cache(patch):
    patch(arithjax.Run, "training_set", property(lambda run: run._fixed_sets))
    return shipped("objective")["ar"]


def with_padding(run, step):
    hooks = {"embedding": (seen := []).append}
    for index in range(2):
        run.apply(jax.tree.map(lambda x, i=index: x[i], run.params(step)), run.held_out, hooks)
    return [float(abs(x).mean()) for x in seen]


def patched(component, *change):
    def make(patch):
        patch(*change)
        return shipped(component[0])[component[1]]

    return make


def unmatched(reference, patterns):
    return heads.Match(np.arange(3), np.ones(3), np.ones(3))


def on_the_true_answer(ask, query, batch, *_):
    return observing.as_given(ask, query, batch)


BREAKS = {
    "order": lambda _: measuring(lambda run, step: final(run, step, run.held_out.take(slice(20)))),
    "padding": lambda _: measuring(with_padding),
    "symmetry": patched(("analysis", "attention"), heads, "match_heads", unmatched),
    "null_edit": patched(("objective", "ar"), observing, "as_decoded", on_the_true_answer),
    "null_model": lambda _: measuring(final, chance={"size": 0}),
    "no_leak": lambda _: measuring(final, held_out=("size",)),
    "same_config": patched(("analysis", "accuracy"), saved, "_written", lambda x: f"{x:.0f}"),
    "round_trip": patched(("analysis", "accuracy"), saved, "_written", lambda x: f"{x:.7g}"),
    "ownership": shared_cache,
    "freshness": lambda _: kept_by_path(),
    "no_loss": patched(("analysis", "accuracy"), outputs, "set_aside", lambda paths: None),
}


def outcome(component, law, case):
    (found,) = outcomes(component, [law], [case])
    return found.outcome


@pytest.mark.parametrize("law", LAWS)
def test_a_law_can_fail(law, cases, monkeypatch):
    assert outcome(BREAKS[law](monkeypatch.setattr), law, cases["varied_ar"]) == "broken"


@pytest.mark.long
@pytest.mark.parametrize("case", ["fixed_ar", "fixed_mdm", "varied_ar", "encoder_decoder_ar"])
def test_an_exact_match_that_counts_training_problems_is_caught(cases, case):
    def score(run, step):
        answers = run.decode(run.held_out, step=step).answer
        return (answers == run.held_out.answer).all(axis=2).mean(axis=1)

    assert outcome(measuring(score, held_out=("size",)), "no_leak", cases[case]) == "broken"


def test_a_sampler_that_draws_the_test_file_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(PoolSource, "without", lambda source, _: source)
    case = Case("pool", tmp_path, "grokking:tiny")
    assert outcome(shipped("task")["modular"], "no_leak", case) == "broken"


class Independent(arithjax.Optimizer):
    """Its decay does not scale with the rate, which it therefore reads."""

    name = "independent"

    def transform(self, learning_rate, weight_decay):
        return optax.adamw(learning_rate, weight_decay=0.01 * weight_decay / self.learning_rate)


@pytest.mark.long
@pytest.mark.parametrize(
    ("law", "change"),
    [
        ("same_config", (Trainer, "rule_digest", None)),
        ("freshness", (probes, "_TOLERANCE", np.inf)),
    ],
)
def test_a_users_optimizer_obeys_a_law_only_through_its_guard(law, change, tmp_path, monkeypatch):
    case = cases_for(tmp_path, [Independent])["modular_ar"]
    assert outcome(Independent, law, case) == "holds"
    monkeypatch.setattr(*change)
    assert outcome(Independent, law, case) == "broken"


class Mixer(nn.Module):
    vocab_size: int
    causal: bool
    hides_padding: bool

    @nn.compact
    def __call__(self, tokens, hooks, padding_mask):
        x, dense = nn.Embed(self.vocab_size, 8)(tokens), nn.Dense(8)
        for _ in range(2):
            seen = x * padding_mask[..., None] if self.hides_padding else x
            mixed = seen.cumsum(1) if self.causal else seen.sum(1, keepdims=True)
            x = hooks("post_attention", x + nn.tanh(dense(mixed)))
        return nn.Dense(self.vocab_size)(x)


class Mixing(arithjax.Model):
    name = "mixing"

    hides_padding: bool = True

    def module(self, vocab_size, length, causal):
        return Mixer(vocab_size, causal, self.hides_padding)


@pytest.mark.long
def test_one_call_checks_a_users_model(monkeypatch):
    check = functools.partial(arithjax.check_laws, cases="varied_mdm")
    assert set(check(Mixing).outcome) == {"holds"}
    with pytest.raises(ArithjaxError, match=r"No law could be checked.*depend on the padding"):
        check(Mixing(hides_padding=False), laws="padding")
    monkeypatch.setattr(checks, "require_sound", lambda *_: None)
    with pytest.raises(ArithjaxError, match="mixing breaks padding on varied_mdm: Another <pad>"):
        check(Mixing(hides_padding=False), laws="padding")
