import numpy as np
import pytest
from helpers import assert_close, assert_same

import arithjax
from arithjax import ArithjaxError
from arithjax.edits import Edit, ablate_head, add_direction, patch, project_out
from arithjax.tasks import Collatz, Problems

PROBLEMS, OTHERS = ["123456+654321", "19+3"], ["5+5", "999999+1"]


def logits(run, problems=PROBLEMS, **options):
    return run.activations(problems, "logits", **options)["logits"]


def test_predict_gives_each_seeds_decoded_number(ar, collatz):
    answers, tokens = ar.predict(PROBLEMS), ar.decode(PROBLEMS).answer
    assert answers.tolist() == [
        [str(int("".join(map(str, row)))) for row in seed] for seed in tokens
    ]
    for sloppy in " 19 + 3 = ", [(19, 3)], np.array([[19, 3]]):
        assert_same(ar.predict(sloppy), answers[:, 1:])
    assert_same(collatz.predict(27), collatz.predict(["27"]))


def test_many_problems_are_batched_without_changing_any(ar):
    many = [(a, 7 * a) for a in range(700)]
    assert_close(logits(ar, many, digit=2)[:, -2:], logits(ar, many[-2:], digit=2))


def test_params_are_the_callers_to_change(collatz):
    params = collatz.params()
    assert set(params) == {"encoder", "decoder"}
    params["encoder"]["embed"]["token"][:] = 0
    assert collatz.params()["encoder"]["embed"]["token"].all()


def test_named_activations_add_up(ar):
    seen = ar.activations(PROBLEMS)
    assert tuple(seen) == ar.activation_names
    assert seen["layer_0.pattern"].shape == (2, 2, 2, 25, 25)
    bias = ar.params()["layer_0"]["attention"]["output"]["bias"][:, None, None]
    assert_close(
        seen["embedding"] + seen["layer_0.head_output"].sum(axis=3) + bias,
        seen["layer_0.post_attention"],
    )


def test_a_digits_vector_is_the_one_that_predicts_it(ar, mdm, collatz):
    # c_2 stands at position 22: AR predicts it from the one before, and MDM in place.
    assert_close(logits(ar, digit=2), logits(ar)[:, :, 21])
    assert_close(logits(mdm, digit=2), logits(mdm)[:, :, 22])
    # 7 -> 26 and 1001 -> 5674, in base 8.
    assert_close(logits(collatz, [7, 1001], digit=1), logits(collatz, [7, 1001])[:, [0, 1], [1, 3]])


def test_pooling_leaves_padding_out(collatz):
    states, pooled = (
        collatz.activations([9], "encoder.final", pooled=p)["encoder.final"] for p in (False, True)
    )
    assert_close(pooled, states[:, :, :2].mean(axis=2))


def test_an_identity_patch_changes_nothing(ar):
    seen = ar.activations(PROBLEMS)
    assert_close(
        logits(ar, edits=[patch(name, value) for name, value in seen.items() if name != "logits"]),
        seen["logits"],
    )


def test_a_patch_at_a_digit_brings_the_other_problems_prediction_there_alone(mdm):
    other = mdm.activations(OTHERS, "post_attention", digit=2)["post_attention"]
    edit, expected = patch("post_attention", other, digit=2), logits(mdm).copy()
    expected[:, :, 22] = logits(mdm, OTHERS, digit=2)
    assert_close(logits(mdm, edits=edit), expected)


def test_ablating_projecting_and_adding(ar):
    direction, names = (
        np.random.default_rng(0).normal(size=(2, 16)),
        ["head_output", "post_attention", "post_mlp", "final"],
    )
    clean = ar.activations(PROBLEMS, names, answer_input="true")
    edited = ar.activations(
        PROBLEMS,
        names,
        edits=[ablate_head(1), project_out("post_mlp", direction)],
        answer_input="true",
    )
    assert_close(
        edited["post_attention"], clean["post_attention"] - clean["head_output"][:, :, :, 1]
    )
    assert_close(np.einsum("spld,sd->spl", edited["post_mlp"], direction), 0)
    moved = ar.activations(
        PROBLEMS, "final", edits=add_direction("final", direction[0]), answer_input="true"
    )
    assert_close(moved["final"], clean["final"] + direction[0])


@pytest.mark.parametrize("fixture", ["ar", "mdm"])
def test_edits_act_while_decoding(request, fixture):
    run = request.getfixturevalue(fixture)
    push = add_direction("logits", 100 * np.eye(16)[7], digit=3)
    assert (run.decode(PROBLEMS, edits=push).answer[:, :, 5] == 7).all()
    assert (
        run.predict(PROBLEMS, edits=Edit("logits", lambda x: x.at[:, 4].set(100))) == "44444444"
    ).all()


def test_the_trace_is_plotted(mdm):
    assert mdm.decode(PROBLEMS, decoder="Right-To-Left").order[0, 0].tolist() == list(
        range(7, -1, -1)
    )
    grid = (
        arithjax.plot_trace(mdm, PROBLEMS[0], decoder="right_to_left").axes[0].images[0].get_array()
    )
    np.testing.assert_array_equal(~grid.mask, np.eye(8)[::-1])


def test_refusals(ar, collatz):
    base_24 = Collatz(base=24).encode([(23 * 24 + 23,)])
    padded = Problems(
        *(np.pad(x, ((0, 0), (0, n - x.shape[1]))) for x, n in zip(base_24, (5, 6), strict=True))
    )
    for call, message in [
        (lambda: ar.activations(PROBLEMS, "post_atention"), "Allowed: embedding, layer_0.query"),
        (lambda: collatz.activations([7], "post_mlp"), "could be any of"),
        (lambda: collatz.activations([2], "logits", digit=2), "too short to have digit 2"),
        (lambda: collatz.predict(padded), "vocabulary of 11"),
        (lambda: collatz.predict(8**5), "does not fit"),
        (lambda: ar.predict([]), "at least one"),
        (lambda: ar.predict(PROBLEMS, edits={"final": abs}), "from arithjax.edits"),
        (lambda: ar.predict(PROBLEMS, edits=ablate_head(2)), "no head 2"),
        (
            lambda: ar.predict(PROBLEMS, edits=add_direction("final", np.ones(3))),
            "3 entries, not 16",
        ),
        (
            lambda: ar.predict(PROBLEMS, edits=add_direction("final", np.ones((3, 16)))),
            r"\(seed, problem\)",
        ),
        (lambda: arithjax.load(ar.path.parent), "Runs inside it"),
    ]:
        with pytest.raises(ArithjaxError, match=message):
            call()
