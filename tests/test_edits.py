"""An edit does what its function does at the time of the call."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_same, planted

from arithjax import ArithjaxError
from arithjax.edits import Edit, ablate_head, ablate_mean, add_direction, patch

PROBLEMS = [(a, 7919 * a % 10**6) for a in range(1, 25)]


def logits(run, edit):
    return run.activations("15+27", "logits", edits=edit, answer_input="true")["logits"]


class Silence:
    def __call__(self, written):
        return written.at[:, self.head].set(0)


def test_a_function_sees_its_variable_its_array_and_its_attribute_as_they_are_now(ar):
    def by_variable(written):
        return written.at[:, head].set(0)

    on_host, silence = np.ones((1, 2, 1), np.float32), Silence()
    functions = by_variable, lambda written: written * on_host, silence
    edits = [Edit("head_output", function) for function in functions]
    for head in 0, 1, 0:
        on_host[:], silence.head = (np.arange(2) != head)[:, None], head
        for edit in edits:
            assert_close(logits(ar, edit), logits(ar, ablate_head(head)))


def test_a_large_array_that_is_changed_in_place_is_seen(ar):
    shift = np.zeros((25, 16, 300), np.float32)
    edit = Edit("logits", lambda x: x + jnp.asarray(shift).sum(axis=2))
    before = logits(ar, edit)
    shift[12, 7, 150] = 1
    assert (logits(ar, edit) - before)[:, 0, 12, 7] == pytest.approx([1, 1], abs=1e-5)


def test_edits_that_differ_only_in_a_key_or_in_an_inner_jits_array_are_told_apart(ar):
    def shifted(size):
        shift = np.full((25, 16, 10), size / 10, np.float32)
        return Edit("logits", jax.jit(lambda x: x + jnp.asarray(shift).sum(axis=2)))

    def noisy(key):
        return Edit("logits", lambda x: jax.random.uniform(key, x.shape))

    assert_close(logits(ar, shifted(3)) - logits(ar, shifted(1)), 2)
    assert not np.array_equal(*(logits(ar, noisy(jax.random.key(seed))) for seed in (0, 1)))


def test_an_edit_that_computes_the_same_is_not_compiled_again(ar, caplog):
    def scaled(factor):
        return Edit("mlp_units", lambda units: factor * units)

    def compilations(edit):
        caplog.clear()
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            logits(ar, edit)
        return sum("Finished XLA compilation" in record.message for record in caplog.records)

    assert [compilations(scaled(x)) for x in (0.31, 0.31, 0.32, 0.31)] == [1, 0, 1, 0]
    assert [compilations(add_direction("embedding", np.full(16, x))) for x in (1, 2)][1] == 0


@pytest.mark.parametrize("fixture", ["ar", "mdm", "collatz"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_logits_that_are_not_numbers_give_no_answer(request, fixture, value):
    run = request.getfixturevalue(fixture)
    answers = run.predict(run.held_out.take(slice(3)), edits=Edit("logits", lambda x: x + value))
    assert (answers == "?").all()


def test_a_random_order_belongs_to_the_problem_and_not_to_its_neighbours(mdm):
    forward, backward, alone = (mdm.decode(x) for x in (PROBLEMS, PROBLEMS[::-1], PROBLEMS[5:6]))
    assert_same(forward.order, backward.order[:, ::-1])
    assert_same(forward.answer, backward.answer[:, ::-1])
    assert_same(forward.order[:, 5:6], alone.order)
    assert len(np.unique(forward.order.reshape(-1, 8), axis=0)) > 40


@pytest.mark.parametrize("fixture", ["ar", "mdm"])
@pytest.mark.parametrize("digit", [None, 2])
def test_patching_in_a_problems_own_decoded_vectors_changes_nothing(request, fixture, digit):
    run = request.getfixturevalue(fixture)

    def patched(**options):
        own = run.activations(PROBLEMS, "post_mlp", digit=digit, **options)["post_mlp"]
        return run.decode(PROBLEMS, edits=patch("post_mlp", own, digit=digit)).confidence

    clean = run.decode(PROBLEMS).confidence
    assert_close(patched(), clean)
    assert abs(patched(answer_input="true") - clean).max() > 1e-4


def test_a_problems_own_patch_changes_nothing_in_a_bfloat16_run(tmp_path):
    overrides = {"model.n_layers": 2, "train.precision": "bfloat16"}
    run = planted("c2:ar,tiny", tmp_path, overrides)
    site = "layer_1.post_mlp"
    own = run.activations(run.held_out, site)[site]
    clean = run.decode(run.held_out)
    patched = run.decode(run.held_out, edits=patch(site, own))
    assert_same(patched.answer, clean.answer)
    assert_close(patched.confidence, clean.confidence)


def test_what_changes_while_a_model_unmasks_is_held_fixed_only_on_request(mdm):
    own = mdm.activations(PROBLEMS, "embedding")["embedding"]
    with pytest.raises(ArithjaxError, match="another value at every step"):
        mdm.predict(PROBLEMS, edits=patch("embedding", own))
    held = mdm.decode(PROBLEMS, edits=patch("embedding", own, every_step=True))
    logits = mdm.activations(PROBLEMS, "logits", answer_input="masked")["logits"]
    assert_same(held.answer, logits[:, :, 16:24, :10].argmax(axis=3))


def test_padding_is_masked_and_enters_no_mean(coupled):
    problems = ["7+5", "48+19", "1234+1"]
    found = coupled.activations(problems, ["post_mlp", "scores"], answer_input="true")
    assert (~found["post_mlp"].mask[0, :, :, 0]).sum(axis=1).tolist() == [9, 12, 18]
    assert (~found["scores"].mask[0, 0, 0]).sum() == 9 * 9
    edit = ablate_mean("post_mlp", found["post_mlp"])
    ablated = coupled.activations("1234+1", "post_mlp", edits=edit, answer_input="true")["post_mlp"]
    assert_close(ablated[:, 0, 10], found["post_mlp"].data[:, 1:, 10].mean(axis=1))
    with pytest.raises(ArithjaxError, match="only padding at position 9"):
        coupled.predict("1234+1", edits=patch("post_mlp", found["post_mlp"][:, :1]))
