"""Interchange interventions and edge patching, on models that are built by hand."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import planted

import arithjax
from arithjax.analysis.interchange import directions
from arithjax.errors import NotEnoughData
from arithjax.reporting.saved import to_csv
from arithjax.tasks import Addition
from arithjax.tasks.tokens import Place
from arithjax.toolkit import select

WIDTH = 16


class Tens(nn.Module):
    """Writes the tens' sum and two copies of the carry, of which it reads only the first."""

    vocab_size: int

    @nn.compact
    def __call__(self, tokens, hooks):
        write, read = (self.param(x, nn.initializers.normal(0.3), (12, WIDTH)) for x in "wr")
        carry = (tokens[:, 2] + tokens[:, 5] >= 10)[:, None] - 0.5
        facts = jnp.hstack([jax.nn.one_hot((tokens[:, 1] + tokens[:, 4]) % 10, 10), carry, carry])
        is_answer = (jnp.arange(tokens.shape[1]) > 6)[None, :, None]
        seen = hooks("state", is_answer * (facts @ write)[:, None]) @ read.T
        plain, used = seen[..., :10], seen[..., 10:11]
        digits = 10 * ((0.5 - used) * plain + (0.5 + used) * jnp.roll(plain, 1, axis=-1))
        return jnp.pad(digits, ((0, 0), (0, 0), (0, self.vocab_size - 10)))


class PlantedCarry(arithjax.Model):
    name = "planted_carry"

    def module(self, vocab_size, length, causal):
        return Tens(vocab_size)


def test_interchange_finds_the_direction_that_is_used(tmp_path):
    config = arithjax.preset("c2:ar,tiny", {"task.digits": 2, "model.name": "planted_carry"})
    config.data.size, config.data.held_out = 1600, 600
    rows = np.linalg.qr(np.random.default_rng(0).normal(size=(2, WIDTH, 12)))[0].swapaxes(1, 2)
    run = arithjax.from_params(config, {"w": rows, "r": rows}, tmp_path / "run")
    table = arithjax.analyze(run, "interchange", site="state", dimensions=(1, 2))
    found = table.query("dimensions == 1").groupby("metric").value.mean()
    assert found.interchange_accuracy == 1
    assert max(found.filter(regex="(random|untrained|whole_site)_inter")) < 0.25

    # It may read either copy, and must write the one that is used.
    (path := tmp_path / "saved.csv").write_text(to_csv(table))
    learned = directions(arithjax.read_table(path), run.seeds)
    used, idle = (np.einsum("sw,sw->s", learned[:, 0], rows[:, x]) for x in (10, 11))
    assert (abs(used) > 0.6).all()
    assert (used**2 + idle**2 > 0.9).all()
    cosine = select(table, "contrast_cosine", dimensions=1).value
    np.testing.assert_allclose(cosine, abs(used + idle) / 2**0.5, atol=1e-4)

    carried = run.activations("19+23", "state", digit=2)["state"]
    edit = arithjax.edits.interchange("state", carried, learned, digit=2)
    tens = run.decode(["31+42", "50+10"], edits=edit).answer[..., 2]
    assert tens.tolist() == [[8, 7]] * 2


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [("c2:mdm,tiny", {}), ("c2:ar,tiny", {"model.norm": "post", "model.loops": 2})],
)
def test_the_rest_of_the_model_row_by_row_is_the_model(spec, overrides, tmp_path):
    run = planted(spec, tmp_path, overrides)
    stack, params = arithjax.toolkit.OutputStack.of(run), jax.tree.map(lambda x: x[0], run.params())
    logits, kept = run.apply(params, run.tokens(["15+27"]), keep=stack.row_wise_sites)
    for site, x in kept.items():
        np.testing.assert_allclose(stack.logits_from(params, site, x), logits, atol=1e-4)


def test_what_the_tasks_would_answer():
    def answer(task, value, problem, place):
        true = task.encode([problem])
        return task.read_answers(true, task.tokens_if(value, problem, place)[None])[0]

    tens, first = Place("digit", 2), Place("slot", 0)
    for task in Addition(), Addition(use_scratchpad=True), arithjax.tasks.VariableAddition():
        assert [answer(task, x, (195, 207), tens) for x in (0, 1)] == ["392", "402"]
    assert [answer(arithjax.tasks.Collatz(), x, (6,), tens) for x in (0, 1)] == ["3", "19"]
    words = arithjax.tasks.GroupWords(group="Z5", length=3)
    assert words.features_at(("1", "2", "4"), first)["state"] == "3"
    assert answer(words, "2", ("1", "2", "4"), first) == "1"


class First(arithjax.SequenceTask):
    name = "first_token"

    def vocabulary(self):
        return "abcd"

    def sample(self, rng):
        return rng.choice(list("abcd"), 5)

    def answer(self, prompt):
        return prompt[:1]


def test_edges_find_a_planted_circuit_in_either_head(tmp_path):
    overrides = {"task.name": First.name, "model.norm": "none"}
    run = planted("custom:ar,tiny", tmp_path, overrides)
    params = run.params()
    embed, layer = params["embed"], params["layer_0"]
    # Features 0 to 3 have the token, 4 marks the first, and 8 to 11 are read out.
    for x in *embed.values(), params["unembed"]["kernel"], layer["mlp"]["output"]["kernel"]:
        x[:] = 0
    embed["token"][:, :4, :4], embed["position"][:, 1, 4] = np.eye(4), 1
    params["unembed"]["kernel"][:, 8:12, :4] = 5 * np.eye(4)
    layer["attention"]["output"]["kernel"][..., 8:12] = 0
    for seed, head in enumerate([slice(8, 16), slice(0, 8)]):
        query, key, value = (layer["attention"][x] for x in ("query", "key", "value"))
        for dense in query, key, value:
            dense["kernel"][seed, :, head] = dense["bias"][seed, head] = 0
        query["bias"][seed, head.start] = key["kernel"][seed, 4, head.start] = 10
        value["kernel"][seed, :4, head.start : head.start + 4] = np.eye(4)
        layer["attention"]["output"]["kernel"][seed, head.start : head.start + 4, 8:12] = np.eye(4)

    circuit = {("embedding", "layer_0.head_1.value"), ("layer_0.head_1", "logits")}
    for method in "exact", "eap_ig":
        table = arithjax.analyze(run.with_params(params), "edges", method=method)
        effects = select(table, "effect").groupby(["sender", "receiver"]).value.mean()
        assert len(effects) == 13
        np.testing.assert_allclose(effects, [x in circuit for x in effects.index], atol=1e-3)
        shares = select(table, "in_circuit").groupby(["sender", "receiver"]).value.mean()
        assert shares[shares > 0].to_dict() == dict.fromkeys(circuit, 1)
    assert len(arithjax.plot_analysis(table, "edges").axes[0].texts) == 5 + 2
    assert not select(arithjax.analyze(run, "edges"), "circuit_edges").value.any()


@pytest.mark.parametrize(
    ("spec", "overrides", "count"),
    [
        ("length:learned,tiny", {"model.n_layers": 2, "model.n_heads": 2}, 46),
        ("collatz:tiny", {}, None),
    ],
)
def test_all_edges_together_give_the_whole_effect(spec, overrides, count, tmp_path):
    run = planted(spec, tmp_path, overrides | {"seeds": (0,)})
    table = arithjax.analyze(run, "edges", size=20, heads="own")
    assert count in (None, len(select(table, "effect")))
    _, pairs, _ = arithjax.analysis.pairs.pairs_of(
        arithjax.toolkit.Samples(run, size=20), None, None
    )
    pairs = jax.tree.map(lambda x: x[0], pairs)
    for name, problems in ("clean", pairs.clean), ("corrupted", pairs.corrupted):
        logits = run.map_seeds(run.apply, jax.tree.map(lambda x: x[None], problems))[0]
        found = select(table, f"{name}_logit_difference").value.item()
        assert found == pytest.approx(pairs.difference(logits).mean(), abs=1e-4)


def test_a_heads_input_is_its_own(ar):
    other = ar.activations("999+1", ["key_input", "key", "mlp_input", "mlp_output"])
    names = "key", "query", "mlp_output"
    usual = ar.activations("15+27", names, answer_input="true")
    edits = [arithjax.edits.patch("key_input", other["key_input"], head=1)]
    edits.append(arithjax.edits.patch("mlp_input", other["mlp_input"]))
    edited = ar.activations("15+27", names, answer_input="true", edits=edits)
    keys = np.stack([usual["key"][..., 0, :], other["key"][..., 1, :]], axis=-2)
    for name, expected in zip(names, (keys, usual["query"], other["mlp_output"]), strict=True):
        np.testing.assert_allclose(edited[name], expected, atol=1e-5)


def test_what_cannot_be_analysed_is_named(tmp_path):
    run = planted("multiplication:ar,tiny", tmp_path, {"model.norm": "post"})
    for name, message in ("edges", "model.norm=post"), ("interchange", "names no `variable`"):
        with pytest.raises(NotEnoughData, match=message):
            arithjax.analyze(run, name)
