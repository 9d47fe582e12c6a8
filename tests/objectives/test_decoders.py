"""Decoders on an ideal model, whose chances of success have closed forms."""

import itertools
import logging
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, cli, planted
from scipy.special import softmax
from scipy.stats import binomtest, chisquare

import arithjax
from arithjax.decoders import Blocks, EntropyBound, Remasking, Threshold
from arithjax.edits import Edit
from arithjax.errors import InputError

ITEMS, SAMPLES = "abcdef", 4000
PROBLEMS = ["15+27", "999+1", "123456+654321"]


class Shuffle(arithjax.SequenceTask):
    name = "any_shuffle"

    def vocabulary(self):
        return ITEMS

    def sample(self, rng):
        return rng.permutation(list(ITEMS))

    def answer(self, prompt):
        return prompt


class Unused(nn.Module):
    """Every item that the answer does not show yet is as likely as another."""

    vocab_size: int

    @nn.compact
    def __call__(self, tokens, hooks):
        self.param("idle", nn.initializers.zeros, (1,))
        used = jax.nn.one_hot(tokens[:, -1 - len(ITEMS) : -1], self.vocab_size).sum(axis=1)
        return jnp.where(used > 0, -1e4, 0.0)[:, None].repeat(tokens.shape[1], axis=1)


class Ideal(arithjax.Model):
    name = "ideal_shuffler"

    def module(self, vocab_size, length, causal):
        return Unused(vocab_size)


@pytest.fixture(scope="module")
def ideal(tmp_path_factory):
    overrides = {"task.name": Shuffle.name, "model.name": Ideal.name, "seeds": (0,)}
    return planted("custom:mdm,tiny", tmp_path_factory.mktemp("ideal") / "run", overrides)


def shuffles(run, decoder, **how):
    decoded = run.decode(" ".join(ITEMS), decoder=decoder, temperature=1, samples=SAMPLES, **how)
    is_valid = (np.sort(decoded.answer[0, 0]) == np.arange(len(ITEMS))[None]).all(axis=1)
    return is_valid, decoded.passes[0, 0]


def agrees(outcomes, chance):
    return binomtest(int(outcomes.sum()), len(outcomes), chance).pvalue > 1e-3


@pytest.mark.parametrize(
    ("decoder", "chance", "passes"),
    [
        ("random", 1, 6),
        ("confidence", 1, 6),
        ("random:tokens_per_step=2", 0.3125, 3),
        ("margin:tokens_per_step=2", 0.3125, 3),
        ("left_to_right:tokens_per_step=6", math.factorial(6) / 6**6, 1),
        (Threshold(0.51), 1, 6),
        (Threshold(0.49), 1 / 2, 5),
        (Threshold(0.3), 2 / 9, 4),
        (EntropyBound(), 1, 6),
        (EntropyBound(math.log(2) + 0.01), 1 / 2, 5),
        (Blocks(tokens_per_step=2, size=3), 5 / 6 * 2 / 3, 4),
    ],
    ids=str,
)
def test_the_chance_of_a_shuffle(ideal, decoder, chance, passes):
    is_valid, taken = shuffles(ideal, decoder)
    assert agrees(is_valid, chance)
    assert (taken == passes).all()


def test_remasking_with_none_is_the_plain_sampler(ideal):
    def chance(steps):
        left, product = len(ITEMS), 1
        for count in np.bincount(steps).tolist():
            product, left = product * math.perm(left, count) / left**count, left - count
        return product

    # Each position is then revealed at a step of its own, and all steps are as likely.
    ways = list(itertools.product(range(3), repeat=len(ITEMS)))
    is_valid, passes = shuffles(ideal, Remasking(eta=0, steps_per_token=0.5))
    assert agrees(is_valid, np.mean(list(map(chance, ways))))
    assert agrees(passes == 3, np.mean([len(set(steps)) == 3 for steps in ways]))


def test_remasking_agrees_with_a_simulation(ideal):
    rng, steps, eta, count = np.random.default_rng(0), 12, 0.4, 100_000
    answer, passes = np.full((count, 6), -1), np.zeros(count)
    for before, after in itertools.pairwise(np.linspace(0, 1, steps + 1)):
        assert (answer >= 0).mean() == pytest.approx(before, abs=0.005)
        sigma = min(eta, (1 - after) / before) if before else 0
        used = (answer[:, :, None] == np.arange(6)).any(axis=1)
        drawn = np.where(used[:, None], -1, rng.random((count, 6, 6))).argmax(axis=2)
        rate = (after - (1 - sigma) * before) / (1 - before)
        revealed = (answer < 0) & (rng.random(answer.shape) < rate)
        answer = np.where(revealed, drawn, np.where(rng.random(answer.shape) < sigma, -1, answer))
        passes += revealed.any(axis=1)
    is_valid, taken = shuffles(ideal, Remasking(eta=eta, steps_per_token=2))
    assert agrees(is_valid, (np.sort(answer) == np.arange(6)).all(axis=1).mean())
    assert taken.mean() == pytest.approx(passes.mean(), abs=4 * passes.std() / SAMPLES**0.5)


@pytest.mark.parametrize("spec", ["c2:ar,tiny", "c2:mdm,tiny", "path_star:teacherless,tiny"])
def test_sampled_frequencies_are_the_tempered_probabilities(spec, tmp_path):
    run = planted(spec, tmp_path, {"seeds": (0,)})
    problem, alphabet = run.held_out.take(slice(1)), list(run.task.token_spec.answer_alphabet)
    first = run.position(problem, slot=0)[0]
    logits = run.activations(problem, "logits", answer_input=arithjax.toolkit.answer_input(run))
    logits = logits["logits"][0, 0, first, alphabet].astype(float)
    decoder = "left_to_right" if "mdm" in spec else None
    decoded = run.decode(problem, decoder=decoder, temperature=2, samples=SAMPLES)
    tokens = np.searchsorted(alphabet, decoded.answer[0, 0, :, 0])
    counts = np.bincount(tokens, minlength=len(alphabet))
    assert chisquare(counts, SAMPLES * softmax(logits / 2)).pvalue > 1e-3
    assert chisquare(counts, SAMPLES * softmax(logits)).pvalue < 1e-3
    np.testing.assert_allclose(decoded.confidence[0, 0, :, 0], softmax(logits)[tokens], atol=1e-5)


@pytest.mark.parametrize(("fixture", "decoder"), [("ar", None), ("mdm", "random")])
def test_a_sample_depends_on_its_seed_problem_and_index_alone(request, fixture, decoder):
    run, how = request.getfixturevalue(fixture), {"decoder": decoder, "temperature": 1}
    texts = run.predict(PROBLEMS, samples=5, **how)
    assert len(set(texts.ravel())) > 25
    assert_same(run.predict(PROBLEMS[:0:-1], samples=3, **how), texts[:, :0:-1, :3])
    assert_same(run.predict(PROBLEMS, **how), texts[..., 0])


def test_a_sweep_compiles_nothing_new(mdm, caplog):
    class Steady(arithjax.Decoder):
        name = "steady"
        count: float = 1.0

        def reveal(self, proposal):
            return proposal.best(proposal.log_odds, self.count)

    for decoder in "confidence", "threshold", "steady":
        mdm.decode(PROBLEMS, decoder=decoder)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        paced = [mdm.decode(PROBLEMS, decoder="confidence", tokens_per_step=k) for k in (2, 3, 9)]
        own = [mdm.decode(PROBLEMS, decoder=Steady(k)) for k in (2, 3, 9)]
        at_once = mdm.decode(PROBLEMS, decoder=Threshold(0), temperature=0.5, samples=1)
    assert not [x for x in caplog.records if x.message.startswith("Compiling jit(Decode)")]
    assert [x.passes[0, 0] for x in paced] == [4, 3, 1]
    assert_same(own, paced)
    assert (at_once.passes == 1).all()


def test_a_decoder_stops_when_its_problems_are_done(mdm):
    calls = []

    def counted(x):
        jax.debug.callback(lambda: calls.append(1))
        return x

    edit = Edit("embedding", counted)
    for count, passes in (1, 8), (4, 2):
        calls.clear()
        mdm.decode("1+2", decoder="confidence", tokens_per_step=count, edits=edit)
        jax.effects_barrier()
        assert len(calls) == len(mdm.seeds) * passes


def test_a_users_decoder_is_read_afresh_and_may_branch_on_a_setting(mdm):
    signs = np.ones(8)

    class Sided(arithjax.Decoder):
        name = "sided"
        count: float = 1

        def candidates(self, state):
            return state.best(jnp.asarray(signs) * state.position, 8 if self.count > 1 else 1)

    assert mdm.decode("1+2", decoder=Sided).order[0, 0].tolist() == [*range(7, -1, -1)]
    signs[:] = -1
    assert mdm.decode("1+2", decoder="sided").order[0, 0].tolist() == [*range(8)]
    assert (mdm.decode("1+2", decoder="sided:count=2").passes == 1).all()


def test_a_users_whole_number_keeps_pythons_arithmetic(mdm):
    class Halved(arithjax.Decoder):
        name = "halved"
        times: int = 3

        def reveal(self, proposal):
            return proposal.confidence >= 2**-self.times

    assert_same(*(mdm.decode(PROBLEMS, decoder=x) for x in (Halved(1), Threshold(0.5))))


def test_activations_under_remasking_are_those_that_gave_each_token(mdm):
    decoded = mdm.decode(PROBLEMS, decoder="remasking")
    assert (decoded.passes > 8).any()
    first = mdm.position("1+2", slot=0)[0]
    logits = mdm.activations(PROBLEMS, "logits", decoder="remasking")["logits"]
    probs = softmax(logits[:, :, first : first + 8, :10], axis=-1)
    np.testing.assert_allclose(probs.max(axis=-1), decoded.confidence, atol=1e-5)
    one = mdm.activations(PROBLEMS, "logits", slot=3, decoder="remasking")["logits"]
    np.testing.assert_allclose(one, logits[:, :, first + 3], atol=1e-4)


def test_the_trace_marks_what_is_masked_again(mdm):
    axes = arithjax.plot_trace(mdm, "15+27", decoder="remasking").axes[0]
    revealed = axes.images[0].get_array().count()
    assert len(axes.lines[0].get_xdata()) >= revealed - 8 - 2 > 0
    assert not arithjax.plot_trace(mdm, "15+27", tokens_per_step=4).axes[0].lines


def test_passes_end_with_the_answer(collatz, tmp_path):
    decoded = collatz.decode(collatz.held_out, temperature=1)
    vocabulary = collatz.task.token_spec.vocabulary
    assert_same(decoded.passes, (~vocabulary.is_padding(decoded.answer)).sum(axis=2))
    run = planted("length:learned,tiny", tmp_path, {"objective.name": "mdm"})
    slots = run.task.token_spec.answer_extent(run.held_out.prompt)
    assert len(set(slots)) > 1
    passes = run.decode(run.held_out, decoder="right_to_left", tokens_per_step=2).passes
    assert (passes == -(-slots[None] // 2)).all()
    assert not run.decode(run.held_out, decoder="right_to_left", max_passes=0).passes.any()


class Shapeless(arithjax.Decoder):
    name = "shapeless"

    def reveal(self, proposal):
        return proposal.log_odds.argmax()


class Endless(arithjax.Decoder):
    name = "endless"

    def remask(self, proposal):
        return proposal.confidence < 0.5


@pytest.mark.parametrize(
    ("fixture", "options", "message"),
    [
        ("ar", {"tokens_per_step": 2}, "'greedy' cannot use tokens_per_step"),
        ("ar", {"decoder": Threshold()}, "no decoder 'threshold'"),
        ("mdm", {"decoder": "greedy"}, "no decoder 'greedy'"),
        ("mdm", {"decoder": "threshold", "tokens_per_step": 2}, "cannot use tokens_per_step"),
        ("mdm", {"tokens_per_step": 0}, "tokens_per_step must be between"),
        ("mdm", {"temperature": -1}, "temperature must be between"),
        ("mdm", {"samples": 0}, "samples must be between"),
        ("mdm", {"decoder": "treshold"}, "Did you mean 'threshold'"),
        ("mdm", {"decoder": "threshold:0.8"}, "as in threshold:level=0.8"),
        ("mdm", {"decoder": "threshold:eta=1"}, "Unknown setting 'threshold:eta'"),
        ("mdm", {"decoder": Threshold(90)}, "threshold:level must be between"),
        ("mdm", {"decoder": Shapeless}, "must give a bool for each"),
        ("mdm", {"decoder": Endless}, "needs step_count"),
    ],
)
def test_what_is_refused(request, fixture, options, message):
    with pytest.raises(InputError, match=message):
        request.getfixturevalue(fixture).predict("1+2", **options)


def test_the_command_samples(mdm, capsys):
    flags = "--decoder=confidence", "--tokens-per-step=2", "--temperature=1", "--samples=2"
    status, output, _ = cli(capsys, "predict", "15+27", "--workdir", mdm.path, *flags)
    texts = mdm.predict("15+27", decoder="confidence", tokens_per_step=2, temperature=1, samples=2)
    assert (status, [x.split()[-1] for x in output.splitlines()[2:]]) == (0, texts.ravel().tolist())
