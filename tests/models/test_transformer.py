import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, draw, random_params, trainer

from arithjax import backend
from arithjax.ensemble import trees
from arithjax.models.hooks import Hooks


@pytest.mark.parametrize("variant", ["ar", "mdm"])
def test_only_the_bidirectional_model_sees_the_future(variant):
    one = trainer(f"c2:{variant},tiny", {"model.n_layers": 2})
    params, batch = random_params(one.network.shapes), draw(one, 2)

    def logits_at_10(nudge):
        hooks = Hooks(edits={"embedding": lambda x: x + nudge})
        return one.network.forward(params, *batch, hooks)[:, 10, 0].sum()

    reach = np.abs(backend.jit(jax.grad(logits_at_10))(jnp.zeros((2, 25, 16)))).sum(axis=(0, 2)) > 0
    assert reach[:11].all()
    assert reach[11:].tolist() == [variant == "mdm"] * 14


def test_initial_scales():
    for spec, expected in (
        ("c2", lambda shape: 0.8 / 16),
        ("collatz:quick", lambda shape: (2 / sum(shape)) ** 0.5),
    ):
        one = trainer(spec)
        for path, leaf in trees.leaves(one.initial_params([0])).items():
            leaf = leaf[0]
            if leaf.ndim == 1:
                assert (leaf == path.endswith("scale")).all(), path
            else:
                std = 64**-0.5 if spec != "c2" and ".embed." in path else expected(leaf.shape)
                assert leaf.std() == pytest.approx(std, rel=0.08), path


@pytest.mark.parametrize("model", [{}, {"norm": "post", "positions": "sinusoidal"}])
def test_more_padding_changes_no_real_state_or_logit(model):
    one = trainer("collatz:tiny", {"model": model})
    params, batch, pad = (
        random_params(one.network.shapes),
        draw(one, 16),
        one.config.task.format.vocabulary["<pad>"],
    )

    @backend.jit
    def outputs(prompt, answer):
        hooks = Hooks(keep=["encoder.final"])
        return one.network.forward(params, prompt, answer, hooks)[:, :6], hooks.seen[
            "encoder.final"
        ][:, :5]

    longer = [np.pad(part, ((0, 0), (0, 4)), constant_values=pad) for part in batch]
    assert_close(outputs(*batch), outputs(*longer))
