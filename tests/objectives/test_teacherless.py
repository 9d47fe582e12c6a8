"""Teacherless training never shows the model any of the answer."""

import jax
import numpy as np
import pytest
from helpers import planted
from scipy.special import log_softmax

from arithjax.toolkit import Samples


@pytest.mark.parametrize(
    ("spec", "dummy"), [("multiplication:ar,tiny", "<mask>"), ("collatz:tiny", "<bos>")]
)
def test_its_loss_answers_and_activations_are_those_of_dummy_inputs(spec, dummy, tmp_path):
    run = planted(spec, tmp_path, {"objective.name": "teacherless", "seeds": 0})
    problems, token = run.held_out.take(slice(32)), run.task.token_spec.vocabulary
    params, first = jax.tree.map(lambda x: x[0], run.params()), run.position(problems, slot=0)[0]
    blank = problems._replace(answer=np.full_like(problems.answer, token[dummy]))
    whole = run.map_seeds(run.apply, blank.take(None))[0]
    logits = whole[:, first : first + blank.answer.shape[1]].astype(float)

    chosen = np.take_along_axis(log_softmax(logits, axis=2), problems.answer[..., None], axis=2)
    expected = -chosen[problems.answer != token["<pad>"]].mean()
    assert jax.jit(run.loss)(params, problems) == pytest.approx(expected, rel=1e-4)

    allowed = np.array([*range(run.task.base), token["<eos>"]])
    for best, decoded in zip(
        allowed[logits[..., allowed].argmax(axis=2)].tolist(),
        run.decode(problems).answer[0],
        strict=True,
    ):
        end = [*best, token["<eos>"]].index(token["<eos>"]) + 1
        assert decoded.tolist() == best[:end] + [token["<pad>"]] * (len(best) - end)

    site = run.activation_names[-1]
    np.testing.assert_allclose(run.activations(problems, site)[site][0], whole, atol=1e-4)
    seen = Samples(run, slot=1).activations(
        problems.take(problems.answer[:, 1] < 8), site, run.checkpoint()
    )
    np.testing.assert_allclose(seen[0], logits[problems.answer[:, 1] < 8, 1], atol=1e-4)
