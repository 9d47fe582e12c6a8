import jax
import numpy as np
import pytest
from helpers import KEY, draw, learner, random_params
from scipy.special import log_softmax, softmax

from arithjax import backend
from arithjax.models.tap import NO_TAP
from arithjax.objectives.masking import draw_masks


def plain_logits(objective, params):
    forward = backend.jit(lambda prompt, answer: objective.forward(params, prompt, answer, NO_TAP))
    return lambda *batch: np.asarray(forward(*batch), float)


@pytest.mark.parametrize(("span", "first"), [("answer", 15), ("sequence", 0)])
def test_the_ar_loss_covers_its_span(span, first):
    one = learner("c2:ar,tiny", {"objective.loss_span": span})
    params, batch = random_params(one.shapes), draw(one, 8)
    log_probs = log_softmax(plain_logits(one.objective, params)(*batch), axis=-1)
    targets = np.asarray(one.objective.sequence(*batch))[:, first + 1 :, None]
    expected = -np.take_along_axis(log_probs[:, first:-1], targets, axis=-1).mean()
    assert backend.jit(one.objective.loss)(params, batch, KEY) == pytest.approx(expected, rel=1e-5)


def test_the_mdm_loss_averages_each_examples_masked_tokens():
    one = learner("c2:mdm,tiny")
    params, batch = random_params(one.shapes), draw(one, 11)
    masked = np.asarray(backend.jit(lambda: draw_masks(KEY, (11, 8), "count").masked)())
    logits = plain_logits(one.objective, params)(
        batch.prompt, np.where(masked, one.objective.mask, batch.answer)
    )
    losses = -np.take_along_axis(
        log_softmax(logits[:, 16:24], axis=-1), np.array(batch.answer)[..., None], axis=-1
    )
    expected = np.mean([row[mask].mean() for row, mask in zip(losses, masked, strict=True)])
    assert backend.jit(one.objective.loss)(params, batch, KEY) == pytest.approx(expected, rel=1e-5)


def test_masks_are_uniform_in_count_and_position_and_their_weights_sum_to_one():
    masked, weight = backend.jit(lambda: draw_masks(KEY, (8000, 8), "count")[:2])()
    assert np.bincount(np.sum(masked, axis=1)).tolist() == [0] + [1000] * 8
    np.testing.assert_allclose(np.mean(masked, axis=0), 4.5 / 8, atol=0.02)
    for masking in "count", "independent", "independent_unweighted":
        masked, weight = backend.jit(lambda m=masking: draw_masks(KEY, (8000, 8), m)[:2])()
        assert np.sum(masked, axis=1) @ np.asarray(weight) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("masking", ["independent", "independent_unweighted"])
def test_a_batch_with_nothing_masked_has_a_finite_loss_and_gradients(monkeypatch, masking):
    monkeypatch.setattr(jax.random, "uniform", lambda key, shape, *_: jax.numpy.full(shape, 0.5))
    one = learner("multiplication:mdm,tiny", {"objective.masking": masking})
    assert not draw_masks(KEY, (4, 5), masking).masked.any()
    results = backend.jit(jax.value_and_grad(one.objective.loss))(
        random_params(one.shapes), draw(one, 4), KEY
    )
    assert all((leaf == 0).all() for leaf in jax.tree.leaves(results))


PRIORITY = {
    "left_to_right": lambda p: -np.arange(8),
    "right_to_left": lambda p: np.arange(8),
    "confidence": lambda p: p.max(axis=1),
    "margin": lambda p: np.diff(np.sort(p)[:, -2:])[:, 0],
    "entropy": lambda p: (p * np.log(p)).sum(axis=1),
}


@pytest.mark.parametrize(
    ("decoder", "per_step"),
    [(name, 1) for name in (*PRIORITY, "random")] + [("confidence", 3), ("right_to_left", 3)],
)
def test_mdm_decoders_match_a_python_loop_and_never_emit_the_mask(decoder, per_step):
    one = learner("c2:mdm,tiny", {"objective.tokens_per_step": per_step})
    objective, params, prompts = (
        one.objective,
        random_params(one.shapes, 0.5),
        draw(one, 4).prompt,
    )
    params["unembed"]["bias"] = params["unembed"]["bias"].at[objective.mask].set(50)
    decoded = jax.device_get(backend.jit(lambda: objective.decode(params, prompts, KEY, decoder))())
    logits = plain_logits(objective, params)
    assert len({tuple(row) for row in decoded.order}) == 4 or decoder != "random"
    for prompt, theirs, order, confidence in zip(prompts, *decoded, strict=True):
        answer = np.full(8, objective.mask, np.int32)
        for step in range(-(-8 // per_step)):
            probs = softmax(logits(prompt[None], answer[None])[0, 16:24, :10], axis=1)
            priority = -order if decoder == "random" else PRIORITY[decoder](probs)
            chosen = [i for i in np.argsort(-priority) if answer[i] == objective.mask][:per_step]
            answer[chosen] = probs[chosen].argmax(axis=1)
            assert (order[chosen] == step).all()
            np.testing.assert_allclose(confidence[chosen], probs[chosen].max(axis=1), atol=1e-4)
        assert answer.tolist() == theirs.tolist()
        assert answer.max() < 10


@pytest.mark.parametrize("spec", ["c2:ar,tiny", "collatz:tiny"])
def test_greedy_decoding_sees_the_training_prefix_token_for_token(spec):
    one = learner(spec)
    objective, params, prompt = one.objective, random_params(one.shapes), draw(one, 16).prompt
    answer = np.asarray(
        backend.jit(lambda: objective.decode(params, prompt, KEY, "greedy").answer)()
    )
    first, alphabet = objective.first_prediction, np.array(objective.format.answer_alphabet)
    forced = plain_logits(objective, params)(prompt, answer)[
        :, first : first + answer.shape[1], alphabet
    ]
    real = ~objective.format.vocabulary.is_padding(answer)
    np.testing.assert_array_equal(alphabet[forced.argmax(axis=-1)][real], answer[real])
