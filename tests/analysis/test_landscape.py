"""Sharpness and the learning coefficient, against a dense Hessian and a closed form."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import planted
from jax.flatten_util import ravel_pytree

import arithjax
from arithjax.toolkit import select

CURVATURES = np.linspace(0, 20, 200, dtype="f")


class Point(nn.Module):
    vocab_size: int

    @nn.compact
    def __call__(self, tokens, hooks):
        self.param("point", nn.initializers.zeros, CURVATURES.shape)
        return jnp.zeros((*tokens.shape, self.vocab_size))


class Bowl(arithjax.Model):
    name = "bowl"

    def module(self, vocab_size, length, causal):
        return Point(vocab_size)


class Quadratic(arithjax.Objective):
    name = "quadratic"
    causal = True

    def loss(self, model, batch, key):
        return (CURVATURES * model.params["point"] ** 2).sum() / 2


@pytest.fixture(scope="module")
def bowl(tmp_path_factory):
    overrides = {"model.name": "bowl", "objective.name": "quadratic"}
    return planted("c2:ar,tiny", tmp_path_factory.mktemp("bowl") / "run", overrides, scale=0)


@pytest.mark.parametrize("frozen", [(), ("embed", "unembed")])
def test_sharpness_is_the_dense_hessians(frozen, tmp_path):
    model = {"model": {"d_model": 4, "d_mlp": 4}, "seeds": (0,), "init.freeze": frozen}
    run = planted("grokking:tiny", tmp_path, model | {"objective.name": "mdm"}, scale=0.7)
    params, problems = jax.tree.map(lambda x: x[0], run.params()), run.training_set.take(0)
    weights, unravel = ravel_pytree({k: x for k, x in params.items() if k not in frozen})
    dense = jax.jit(jax.hessian(lambda x: run.loss(params | unravel(x), problems)))(weights)
    found = arithjax.analyze(run, "sharpness").value.item()
    assert found == pytest.approx(np.linalg.eigvalsh(np.array(dense, float))[-1], rel=2e-3)


def test_the_top_eigenvalue_is_not_the_largest_in_size():
    def top(curvatures):
        weights, key = np.ones(len(curvatures), "f"), jax.random.key(0)
        return arithjax.toolkit.top_eigenvalue(lambda x: curvatures @ x**2 / 2, weights, key)

    assert top(np.linspace(-50, 3, 40)) == pytest.approx(3, rel=5e-3)
    assert [top(np.full(5, x)) for x in (2.0, 0.0)] == pytest.approx([2, 0])


def test_the_coefficient_of_a_quadratic(bowl):
    step_size, nbeta, gamma = 3e-3, 20, 10
    options = {"step_size": step_size, "nbeta": nbeta, "gamma": gamma, "draws": 1000}
    table = arithjax.analyze(bowl, "learning_coefficient", **options)
    pull = nbeta * CURVATURES + gamma
    expected = (nbeta * CURVATURES / (2 * pull * (1 - step_size * pull / 4))).sum()
    found = select(table, "learning_coefficient").value
    np.testing.assert_allclose(found, [expected] * 2, rtol=0.015)
    assert found.nunique() == 2
    assert not select(table, "unsettled_chains").value.any()


@pytest.mark.parametrize(
    ("start", "options"),
    [(0, {"step_size": 1e-6}), (0, {"step_size": 0.1}), (3, {}), (0, {"gamma": 1e-3})],
    ids=["slow", "unstable", "no minimum", "too short"],
)
def test_a_chain_that_has_not_settled_gives_no_number(bowl, start, options):
    run = bowl.with_params({"point": np.full((2, 200), start)})
    table = arithjax.analyze(run, "learning_coefficient", **options)
    assert set(table.metric) <= {"unsettled_chains", "trace"}
    figure = arithjax.plot_analysis(table, "learning_coefficient")
    assert "8 chain(s) did not settle" in figure.get_suptitle()


def test_a_chain_that_stands_still_has_no_rise_under_any_masks(mdm):
    options = {"step_size": 1e-12, "draws": 20, "chains": 1, "batch_size": 8}
    traces = select(arithjax.analyze(mdm, "learning_coefficient", **options), "trace").value
    assert len(traces) == 40 and abs(traces).max() < 0.01


def test_a_mixture_needs_a_part(tmp_path):
    with pytest.raises(arithjax.ArithjaxError, match="Give a part"):
        arithjax.analyze(planted("forgetting:tiny", tmp_path), "sharpness")


def test_a_trace_that_still_rises_has_not_settled():
    from arithjax.analysis.learning_coefficient import has_settled

    noise = np.random.default_rng(0).normal(0, 0.01, 20)
    assert [has_settled(x + noise) for x in (np.ones(20), np.linspace(0, 1, 20))] == [True, False]
