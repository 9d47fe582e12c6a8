"""An edit that treats each position on its own keeps the cache of keys and values."""

import numpy as np
import pytest
from helpers import assert_close, planted

from arithjax import edits
from arithjax.models.kernels.general import General
from arithjax.models.network import Network

UNCACHED = ("scores", "pattern", "query_input", "key_input", "value_input")
UNCACHED += ("cross_key", "cross_value")


def twins(spec, overrides, folder):
    """Returns a run that may use the kernels, and one with its weights that may not."""
    return [
        planted(spec, folder / str(fast), overrides | {"train.fast_path": fast, "seeds": (0,)})
        for fast in (True, False)
    ]


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        ("length:rotary,tiny", {"model.gated_mlp": True}),
        pytest.param("collatz:tiny", {"model.norm": "post"}, marks=pytest.mark.long),
        pytest.param("c2:mdm,tiny", {"model.loops": 2}, marks=pytest.mark.long),
    ],
)
def test_every_editable_activation_decodes_as_in_the_flax_model(
    spec, overrides, tmp_path, monkeypatch
):
    fast, plain = twins(spec, overrides | {"model.n_layers": 2}, tmp_path)
    problems = plain.held_out.take(slice(12))
    generator = np.random.default_rng(0)
    shifts = []
    for name, shape in fast.activation_shapes.items():
        if not name.endswith(UNCACHED):
            # Each problem gets its own direction, at its own half of the positions.
            direction = generator.normal(0, 0.3, (1, 12, shape[-1]))
            positions = generator.permutation(shape[0])[::2].tolist()
            shifts.append(edits.add_direction(name, direction, position=positions))
    head = next(name for name in reversed(fast.activation_names) if name.endswith("head_output"))
    shifts += [edits.ablate_head(1, head), edits.Edit(head, lambda x: x[::-1], slot=0)]

    expected = plain.decode(problems, edits=shifts)
    assert not np.allclose(expected.confidence, plain.decode(problems).confidence, atol=0.01)
    monkeypatch.delattr(Network, "forward")
    assert_close(fast.decode(problems, edits=shifts), expected)


def test_an_edit_that_may_mix_positions_reads_the_whole_sequence(tmp_path, monkeypatch):
    run = planted("c2:ar,tiny", tmp_path, {"model.n_layers": 2, "seeds": (0,)})
    cached, stepper = [], General.stepper
    monkeypatch.setattr(General, "stepper", lambda *x: cached.append(True) or stepper(*x))

    run.predict("1+2", edits=edits.Edit("layer_0.post_mlp", lambda x: x - x.mean(axis=0)[None]))
    run.predict("1+2", edits=edits.add_direction("layer_0.pattern", np.ones(25)))
    assert not cached
    run.predict("1+2", edits=edits.ablate_head(0, "layer_0.head_output"))
    assert cached
