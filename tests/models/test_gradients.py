"""The weights' gradients, against references that share none of our gradient rules."""

import jax
import numpy as np
import pytest
from helpers import KEY, assert_close, draw, loss_of, planted, random_params, trainer

import arithjax
from arithjax import backend, lens
from arithjax.ensemble import trees
from arithjax.export.hooked import state_dict

LONG = pytest.mark.long


@pytest.mark.parametrize(
    ("spec", "overrides", "platform"),
    [
        ("c2:mdm", {}, "cpu"),
        pytest.param("c2:ar", {"model.d_model": 64}, "gpu", marks=LONG),
        pytest.param("c2:ar", {"train.fast_path": False}, "cpu", marks=LONG),
        pytest.param("length:rotary", {"model.activation": "gelu"}, "cpu", marks=LONG),
        pytest.param("length:coupled", {"objective.name": "mdm"}, "gpu", marks=LONG),
        pytest.param("collatz:scratch", {"model.norm": "post"}, "cpu", marks=LONG),
        pytest.param("c2:ar", {"model": {"loops": 2, "tie_embeddings": True}}, "cpu", marks=LONG),
    ],
)
def test_each_weights_gradient_is_the_finite_difference(spec, overrides, platform):
    """Along a random direction for each array. The differences are of the Flax model in float64."""
    one, plain = (
        trainer(f"{spec},tiny", overrides, platform),
        trainer(f"{spec},tiny", overrides | {"train.fast_path": False}),
    )
    params, batch = random_params(one.network.shapes), jax.device_get(draw(one, 61))
    grads = trees.leaves(backend.jit(jax.grad(lambda x: loss_of(one, x, batch)))(params))
    leaves = {path: np.array(x, np.float64) for path, x in trees.leaves(params).items()}
    generator, step = np.random.default_rng(1), 1e-7
    with jax.enable_x64(), jax.threefry_partitionable(True):
        loss = jax.jit(lambda x: loss_of(plain, trees.tree(x), batch))
        for path, leaf in leaves.items():
            along = generator.normal(size=leaf.shape)
            high, low = (float(loss(leaves | {path: leaf + x * along})) for x in (step, -step))
            found = (np.asarray(grads[path]) * along).sum()
            assert found == pytest.approx((high - low) / (2 * step), rel=1e-3, abs=1e-5), path


@pytest.mark.peers
@pytest.mark.lens
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("spec", "model"),
    [
        ("c2:ar,tiny", {"d_model": 64}),
        ("c2:mdm,tiny", {}),
        ("c2:ar,tiny", {"n_layers": 2, "activation": "gelu", "positions": "rotary"}),
        ("c2:ar,tiny", {"norm_type": "rms", "gated_mlp": True, "activation": "silu"}),
    ],
)
def test_pytorch_gives_our_gradients_through_the_export(spec, model, tmp_path):
    import torch

    run, one = planted(spec, tmp_path, {"model": model}), trainer(spec, {"model": model})
    batch, layout = run.held_out.take(slice(64)), one.network.layout
    params = jax.tree.map(lambda x: x[0], run.params())
    grads = jax.device_get(backend.jit(jax.grad(lambda x: loss_of(one, x, batch)))(params))

    theirs, tokens = (
        arithjax.to_hooked_transformer(run),
        np.array(layout.tokens(*jax.device_put(batch))),
    )
    start, weights = layout.answer_start, np.zeros(tokens.shape, np.float32)
    if layout.causal:
        inputs, targets = tokens, np.roll(tokens, -1, axis=1)
        weights[:, start - 1 : -1] = 1 / (64 * 9)
    else:
        masked, each = backend.jit(lambda: one.config.objective.masks(KEY, (64, 8))[:2])()
        inputs, targets = tokens.copy(), tokens
        inputs[:, start:-1][np.asarray(masked)] = run.task.format.vocabulary["<mask>"]
        weights[:, start:-1] = np.asarray(masked) * np.asarray(each)[:, None]
    logits = theirs(torch.tensor(inputs).long()).transpose(1, 2)
    losses = torch.nn.functional.cross_entropy(
        logits, torch.tensor(targets).long(), reduction="none"
    )
    (losses * torch.tensor(weights)).sum().backward()

    # Each gradient takes its weight's place, so that it gets the names of `state_dict`.
    with torch.no_grad():
        for weight in theirs.parameters():
            weight.copy_(0 if weight.grad is None else weight.grad)
    expected, found = (
        lens.as_held_by(theirs, state_dict(run.config.model, grads)),
        theirs.state_dict(),
    )
    # A native bridge keeps the unembedding's bias in a buffer.
    names = [name for name in expected if not name.startswith("unembed.b")]
    names = [name for name in names if not (model.get("gated_mlp") and ".mlp.b_" in name)]
    assert len(names) >= len(jax.tree.leaves(grads)) - 1
    for name in names:
        assert_close(found[name].numpy(), expected[name].numpy(), atol=2e-5)
