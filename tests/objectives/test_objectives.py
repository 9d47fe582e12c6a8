import jax
import numpy as np
import pytest
from helpers import KEY, decode, draw, loss_of, random_params, trainer
from scipy.special import log_softmax, softmax
from scipy.stats import hypergeom

from arithjax import backend
from arithjax.edits import Edit
from arithjax.models.network import BoundModel, Network
from arithjax.objectives.base import cross_entropy, weighted_sum
from arithjax.objectives.masking import among, draw_masks

MASK = 15


def plain_logits(one, params):
    forward = backend.jit(lambda prompt, answer: one.network.forward(params, prompt, answer))
    return lambda *batch: np.asarray(forward(*batch), float)


@pytest.mark.parametrize(("span", "first"), [("answer", 15), ("sequence", 0)])
def test_the_ar_loss_covers_its_span(span, first):
    one = trainer("c2:ar,tiny", {"objective.loss_span": span})
    params, batch = random_params(one.network.shapes), draw(one, 8)
    log_probs = log_softmax(plain_logits(one, params)(*batch), axis=-1)
    targets = np.asarray(one.network.layout.tokens(*batch))[:, first + 1 :, None]
    expected = -np.take_along_axis(log_probs[:, first:-1], targets, axis=-1).mean()
    assert backend.jit(lambda: loss_of(one, params, batch))() == pytest.approx(expected, rel=1e-5)


def test_the_mdm_loss_averages_each_examples_masked_tokens():
    one = trainer("c2:mdm,tiny")
    params, batch = random_params(one.network.shapes), draw(one, 11)
    masked = np.asarray(backend.jit(lambda: draw_masks(KEY, (11, 8), "count").masked)())
    logits = plain_logits(one, params)(batch.prompt, np.where(masked, MASK, batch.answer))
    losses = -np.take_along_axis(
        log_softmax(logits[:, 16:24], axis=-1), np.array(batch.answer)[..., None], axis=-1
    )
    expected = np.mean([row[mask].mean() for row, mask in zip(losses, masked, strict=True)])
    assert backend.jit(lambda: loss_of(one, params, batch))() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "spec", ["c2:mdm,tiny", "grokking:tiny", "length:learned,tiny", "length:coupled,tiny"]
)
def test_with_the_whole_sequence_mdm_masks_and_predicts_the_prompt_too(spec, monkeypatch):
    overrides = {"objective.name": "mdm", "objective.loss_span": "sequence"}
    one, seen = trainer(spec, overrides | {"train.fast_path": False}), []
    params, batch = random_params(one.network.shapes), jax.device_get(draw(one, 13))
    apply = Network._apply

    def spy(self, params, inputs, *rest):
        seen.append((np.asarray(inputs[0]), logits := apply(self, params, inputs, *rest)))
        return logits

    with monkeypatch.context() as patch:
        patch.setattr(Network, "_apply", spy)
        loss = float(loss_of(one, params, batch))
    (shown, logits), layout = seen[0], one.network.layout
    true = np.asarray(layout.tokens_at("embedding", *map(jax.numpy.asarray, batch)))
    masked, token = shown != true, layout.spec.vocabulary
    assert (shown[masked] == token["<mask>"]).all()
    assert masked[:, 1].any()
    assert not {token.names[x] for x in true[masked]} & {"<bos>", "<eoi>", "<pad>"}
    losses = -np.take_along_axis(log_softmax(np.array(logits, float), -1), true[..., None], -1)
    slots = layout.spec.prompt_length + layout.spec.answer_length
    own, trained = (~token.is_padding(np.hstack(batch))).sum(axis=1), np.arange(1, slots + 1)
    none = hypergeom.pmf(0, slots, own[:, None], trained).mean(axis=1)
    each = (losses[..., 0] * masked).sum(axis=1) / np.maximum(masked.sum(axis=1), 1)
    assert loss == pytest.approx(np.mean(each / (1 - none)), rel=1e-4)
    for platform in "cpu", "gpu":
        fast = trainer(spec, overrides, platform)
        assert backend.jit(lambda x=fast: loss_of(x, params, batch))() == pytest.approx(loss, 1e-4)


@pytest.mark.parametrize("masking", ["count", "independent", "independent_unweighted"])
def test_masks_among_some_positions_are_as_if_drawn_there(masking):
    lengths = np.random.default_rng(0).choice([2, 5], 16_000)
    maskable = np.arange(8)[None] < lengths[:, None]
    drawn = backend.jit(lambda: among(draw_masks(KEY, maskable.shape, masking), maskable, masking))
    masked, weight, _ = jax.device_get(drawn())
    assert not (masked & ~maskable).any()
    assert masked.sum(axis=1) @ weight == pytest.approx(1, abs=0.04)
    if masking != "independent_unweighted":
        short = (masked.sum(axis=1) * weight)[lengths == 2]
        assert short.mean() * len(lengths) == pytest.approx(1, abs=0.06)
    counts = np.bincount(masked[lengths == 5].sum(axis=1))[1:]
    np.testing.assert_allclose(counts / counts.sum(), 1 / 5, atol=0.02)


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
    one = trainer("multiplication:mdm,tiny", {"objective.masking": masking})
    assert not draw_masks(KEY, (4, 5), masking).masked.any()
    results = backend.jit(jax.value_and_grad(lambda x, batch: loss_of(one, x, batch)))(
        random_params(one.network.shapes), draw(one, 4)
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
    one = trainer("c2:mdm,tiny", {"objective.tokens_per_step": per_step})
    params, prompts = random_params(one.network.shapes, 0.5), draw(one, 4).prompt
    params["unembed"]["bias"] = params["unembed"]["bias"].at[MASK].set(50)
    decoded = jax.device_get(backend.jit(lambda: decode(one, params, prompts, decoder))())
    logits = plain_logits(one, params)
    assert len({tuple(row) for row in decoded.order}) == 4 or decoder != "random"
    for prompt, theirs, order, confidence in zip(prompts, *decoded, strict=True):
        answer = np.full(8, MASK, np.int32)
        for step in range(-(-8 // per_step)):
            probs = softmax(logits(prompt[None], answer[None])[0, 16:24, :10], axis=1)
            priority = -order if decoder == "random" else PRIORITY[decoder](probs)
            chosen = [i for i in np.argsort(-priority) if answer[i] == MASK][:per_step]
            answer[chosen] = probs[chosen].argmax(axis=1)
            assert (order[chosen] == step).all()
            np.testing.assert_allclose(confidence[chosen], probs[chosen].max(axis=1), atol=1e-4)
        assert answer.tolist() == theirs.tolist()
        assert answer.max() < 10


@pytest.mark.parametrize("spec", ["c2:ar,tiny", "collatz:tiny"])
def test_greedy_decoding_sees_the_training_prefix_token_for_token(spec):
    one = trainer(spec)
    layout, params, prompt = (
        one.network.layout,
        random_params(one.network.shapes),
        draw(one, 16).prompt,
    )
    answer = np.asarray(backend.jit(lambda: decode(one, params, prompt).answer)())
    first, alphabet = layout.first_prediction, np.array(layout.spec.answer_alphabet)
    forced = plain_logits(one, params)(prompt, answer)[:, first : first + answer.shape[1], alphabet]
    real = ~layout.spec.vocabulary.is_padding(answer)
    np.testing.assert_array_equal(alphabet[forced.argmax(axis=-1)][real], answer[real])


@pytest.mark.parametrize("spec", ["subtraction:ar,tiny", "c2:mdm,tiny", "collatz:tiny"])
def test_solved_is_whether_decoding_gives_the_whole_answer(spec):
    one = trainer(spec)
    params, batch = random_params(one.network.shapes), draw(one, 12)
    answer = np.array(backend.jit(lambda: decode(one, params, batch.prompt).answer)())
    wrong = np.arange(12) % 3 == 0
    answer[wrong, 0] = answer[wrong, 0] == 0
    model, problems = BoundModel(one.network, params), batch._replace(answer=answer)
    solved = backend.jit(lambda: one.config.objective.solved(model, problems, KEY))()
    assert solved.tolist() == (~wrong).tolist()


@pytest.mark.parametrize("margin", [-60, 0, 5, 18, 40, 80])
def test_a_small_loss_and_its_gradient_are_not_rounded_to_zero(margin):
    logits = np.array([[0.5, 0.5 + margin, -1, 0]], np.float32)
    loss, grad = backend.jit(jax.value_and_grad(lambda x: cross_entropy(x, np.array([1]))[0]))(
        logits
    )
    odds = np.exp(logits[0].astype(float) - logits[0, 1]) * [1, 0, 1, 1]
    assert loss == pytest.approx(np.log1p(odds.sum()), rel=1e-4, abs=0)
    np.testing.assert_allclose(
        grad[0], (odds - [0, odds.sum(), 0, 0]) / (1 + odds.sum()), rtol=1e-4
    )


@pytest.mark.parametrize("decoder", ["confidence", "margin", "entropy"])
def test_probabilities_that_round_to_one_are_still_ranked(decoder, mdm):
    first, leads = mdm.position("1+2", slot=0)[0], np.array([30, 50, 40, 25, 60, 45, 35, 55])
    logits = np.zeros((25, 16), "f")
    logits[first : first + 8, 3] = leads
    forced = Edit("logits", lambda x: 0 * x + logits)
    decoded = mdm.decode("1+2", decoder=decoder, edits=forced)
    assert (decoded.confidence == 1).all()
    assert (decoded.order == np.argsort(np.argsort(-leads))).all()


def test_a_row_of_weight_zero_adds_nothing_even_where_its_target_is_ruled_out():
    def loss(logits):
        return weighted_sum(cross_entropy(logits, np.array([0, 2])), np.float32([1, 0]))

    logits = np.float32([[0, 0, -np.inf], [0, 0, -np.inf]])
    value, gradient = backend.jit(jax.value_and_grad(loss))(logits)
    assert value == pytest.approx(np.log(2))
    np.testing.assert_allclose(gradient, [[-0.5, 0.5, 0], [0, 0, 0]], atol=1e-6)
