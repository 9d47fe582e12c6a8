"""Whichever kernel is picked computes the Flax model's function: loss, gradients and decoding."""

import dataclasses
import functools
import typing

import jax
import numpy as np
import pytest
from helpers import assert_close, compare_with_flax, draw, loss_of, random_params, trainer

from arithjax import Transformer, backend
from arithjax.benchmark import accuracy
from arithjax.decoders import Entropy
from arithjax.decoders.rule import Rule
from arithjax.edits import add_direction, project_out
from arithjax.ensemble import trees
from arithjax.models import functions, kernels
from arithjax.models.kernels.qk_ov import QkOv
from arithjax.models.kernels.table import Table
from arithjax.models.network import Network
from arithjax.objectives.decoding import Decoding
from arithjax.run import queries
from arithjax.run.arguments import batch_of
from arithjax.tasks import Place, Problems

TABLE, GENERAL = "the table kernel", "the general kernel"
# Values beside the default, for each model setting whose type does not list them.
NUMBERS = {
    "init_scale": [3],
    # It needs coupled positions, and so has a case of its own below.
    "eoi_at_start": [],
    "n_layers": [2],
    "loops": [2],
    "biases": [False],
    "gated_mlp": [True],
    "tie_embeddings": [True],
    "dropout": [0.3],
    "d_model": [24],
    "n_heads": [1],
    "d_mlp": [0],
    "max_length": [40],
    # The encoder-decoder cases below have it.
    "decoder": [],
}
MODERN = {
    "norm_type": "rms",
    "biases": False,
    "gated_mlp": True,
    "tie_embeddings": True,
    "dropout": 0.2,
}


def every_choice():
    hints = typing.get_type_hints(Transformer)
    for field in dataclasses.fields(Transformer):
        listed = typing.get_origin(hints[field.name]) is typing.Literal
        for value in typing.get_args(hints[field.name]) if listed else NUMBERS[field.name]:
            if value != field.default:
                yield field.name, value


def long_except(quick, cases):
    """All `cases` but those at the indices `quick` wait for `make test-all`."""
    return [
        pytest.param(*case, marks=[] if index in quick else [pytest.mark.long])
        for index, case in enumerate(cases)
    ]


@pytest.mark.long
@pytest.mark.parametrize(("setting", "value"), list(every_choice()))
def test_every_choice_of_every_model_setting(setting, value):
    overrides = {"task": {"digits": 2, "base": 5}, "data": {"size": 64, "held_out": 30}}
    used = compare_with_flax("c2:ar,tiny", overrides | {f"model.{setting}": value}, 64)
    beyond_the_table = value in (
        "encoder_decoder",
        "post",
        "rotary",
        "coupled",
        "abacus",
    ) or setting in ("n_layers", "loops")
    assert used == {GENERAL if beyond_the_table else TABLE}


@pytest.mark.parametrize(
    ("spec", "overrides", "path"),
    long_except(
        [3, 6, 8, 18],
        [
            ("c2:ar", {"model.d_model": 64}, TABLE),
            (
                "c2:ar",
                {
                    "task": {"digits": 2, "base": 7},
                    "model.d_model": 32,
                    "objective.loss_span": "sequence",
                },
                TABLE,
            ),
            ("c2:ar", {"task": {"digits": 11, "base": 2, "digit_order": "lsd_first"}}, TABLE),
            ("c2:mdm", {}, TABLE),
            ("c2:mdm", {"task": {"digits": 3, "base": 16}, "model.positions": "sinusoidal"}, TABLE),
            (
                "c2:mdm",
                {"task": {"digits": 9, "base": 3}, "objective.masking": "independent"},
                TABLE,
            ),
            ("grokking:ar", {}, TABLE),
            ("grokking:ar", {"objective.name": "mdm", "model.n_layers": 2}, GENERAL),
            ("length:coupled", {"objective.name": "mdm"}, GENERAL),
            ("length:learned", {"objective.loss_span": "sequence"}, GENERAL),
            ("length:rotary", {}, GENERAL),
            ("c2:ar", {"model": {"positions": "coupled", "eoi_at_start": True}}, GENERAL),
            ("multiplication:mdm", {"model.d_model": 32}, TABLE),
            (
                "c2:ar",
                {"task.digits": 12, "model": {"n_layers": 2, "positions": "rotary"}},
                GENERAL,
            ),
            ("subtraction:mdm", {"model": {"n_layers": 2, "norm": "post", "d_mlp": 0}}, GENERAL),
            (
                "collatz:scratch",
                {"model.decoder": {"n_layers": 2, "d_model": 24, "n_heads": 3}},
                GENERAL,
            ),
            ("c2:mdm", {"model": MODERN}, TABLE),
            ("c2:ar", {"model": MODERN | {"loops": 2, "d_model": 64}}, GENERAL),
            ("length:rotary", {"model": MODERN | {"loops": 2, "norm": "post"}}, GENERAL),
            ("collatz:scratch", {"model": MODERN | {"loops": 2}}, GENERAL),
            ("collatz:scratch", {"task": {"base": 2, "max_n": 400}, "model.d_model": 48}, GENERAL),
        ],
    ),
)
def test_other_tasks_objectives_and_shapes(spec, overrides, path):
    assert compare_with_flax(f"{spec},tiny", overrides, 61) == {path}


@pytest.fixture
def circuits_used(monkeypatch):
    """Each use's (coordinates, whether the circuits stayed factored)."""
    used, attend = set(), QkOv.attend

    def recorded(self, *arguments):
        used.add((self.coordinates, self._factored))
        return attend(self, *arguments)

    monkeypatch.setattr(QkOv, "attend", recorded)
    return used


@pytest.mark.parametrize(
    ("spec", "overrides", "factored"),
    long_except(
        [0],
        [
            ("c2:ar", {}, False),
            ("c2:mdm", {"model": {"norm": "post", "positions": "sinusoidal"}}, True),
            ("c2:mdm", {"model": {"norm": "none", "positions": "none"}}, False),
            ("length:coupled", {}, True),
            ("collatz:scratch", {}, False),
            ("c2:ar", {"model": MODERN}, False),
        ],
    ),
)
def test_attention_through_circuits(spec, overrides, factored, circuits_used, monkeypatch):
    monkeypatch.setattr(QkOv, "pay_off", lambda *_, **__: True)
    monkeypatch.setattr(QkOv, "_factored", factored)
    deeper = overrides | {"model.n_layers": 2, "model.d_model": 24}
    assert compare_with_flax(f"{spec},tiny", deeper, 61) == {GENERAL}
    assert circuits_used


@pytest.mark.long
def test_a_rotated_first_layer_is_looked_up_on_either_device():
    overrides = {"model": {"positions": "rotary", "d_model": 32}}
    assert compare_with_flax("c2:ar,tiny", overrides, 61) == {GENERAL}


@pytest.mark.long
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_wide_model_takes_circuits_in_both_layers_and_matches_float64(
    optimized, circuits_used, platform
):
    config = trainer("c2:ar", {"model.n_layers": 2}).config
    found = accuracy.errors(config, ["float32", "bfloat16"], platform)
    assert [row["passed"] for row in found] == [True, True]
    # 16 tokens and 24 positions, then the model's width.
    assert circuits_used == {(40, False), (256, True)}


@pytest.mark.parametrize("change", [{"norm": "rms"}, {"positions": "alibi"}])
def test_a_value_that_no_kernel_lists_gets_the_flax_model(change):
    network = trainer("c2:ar,tiny").network
    model, plan = dataclasses.replace(network.model), kernels.Plan(64, range(15, 24), 576)
    assert dataclasses.replace(network, model=model).kernel(plan)
    vars(model).update(change)
    assert dataclasses.replace(network, model=model).kernel(plan) is None


@pytest.mark.long
def test_a_new_activation_reaches_every_kernel(monkeypatch):
    monkeypatch.setitem(functions.ACTIVATIONS, "silu", jax.numpy.tanh)
    assert compare_with_flax("c2:mdm,tiny", {"model.activation": "silu"}, 64) == {TABLE}


@pytest.mark.parametrize("variant", long_except([1], [["ar"], ["mdm"]]))
def test_the_table_reads_and_edits_activations_at_a_digit(variant, monkeypatch):
    spec, small = (
        f"c2:{variant},tiny",
        {"task": {"digits": 2, "base": 5}, "data": {"size": 64, "held_out": 30}},
    )
    plain, generator = trainer(spec, small | {"train.fast_path": False}), np.random.default_rng(0)
    params, problems = random_params(plain.network.shapes), draw(plain, 256)
    edits = [
        project_out(Table.sites[0], generator.normal(size=(1, 256, 16)), digit=2),
        add_direction(Table.sites[0], generator.normal(size=(1, 256, 16)), digit=3),
        add_direction(Table.sites[1], generator.normal(size=(1, 256, 16)), digit=2),
    ]
    tokens = Problems(*(np.array(part)[None] for part in problems))
    traced, batch = batch_of(tokens, edits, Place("digit", 2), plain.network, 1)
    batch = batch._replace(answer=generator.integers(11, size=(1, 256, 4), dtype=np.int32))

    def results(one):
        objective = one.config.objective
        how = Decoding(None if objective.causal else Rule.of(Entropy()))
        asked = (
            queries.Observe(one.network, traced, Table.sites, pooled=False),
            functools.partial(queries.Decode(one.network, traced, objective), how=how),
        )
        one_seed = jax.tree.map(lambda x: x[0], batch)
        return backend.jit(lambda given: [query(params, 0, given) for query in asked])(one_seed)

    expected, fast = results(plain), [trainer(spec, small, x) for x in ("cpu", "gpu")]
    assert all(one.network.activation_shapes for one in fast)
    monkeypatch.delattr(Network, "forward")
    for one in fast:
        assert_close(results(one), expected)


def test_encoding_a_fixed_set_once_changes_nothing():
    fast, plain = (
        trainer("collatz:random_encoder,tiny", {"train.fast_path": x}) for x in (True, False)
    )
    params, batch = random_params(fast.network.shapes), draw(fast, 8)
    trainable, frozen = trees.split(params, ["encoder"])

    def gradient(one):
        encoded = batch.prompt, one.network.encode(frozen, batch.prompt)
        assert (encoded[1] is None) == (one is plain)
        return jax.grad(lambda x: loss_of(one, trees.merge(frozen, x), batch, encoded=encoded))(
            trainable
        )

    assert_close(*(backend.jit(lambda one=one: gradient(one))() for one in (fast, plain)))


@pytest.mark.long
@pytest.mark.parametrize("spec", ["c2:mdm", "c2:ar", "collatz:quick"])
def test_the_full_size_compiled_loss_and_gradients_match_float64(optimized, spec):
    fast, plain = (trainer(spec, {"train.fast_path": x}) for x in (True, False))
    params, batch = random_params(fast.network.shapes, scale=0.08), draw(fast, 64)
    pair = jax.tree.map(lambda x: np.stack([x, x]), params)
    gradient = jax.vmap(jax.value_and_grad(lambda x: loss_of(fast, x, batch)))
    ours = jax.device_get(backend.jit(gradient)(pair))
    with jax.enable_x64():
        precise = jax.tree.map(lambda x: np.array(x, np.float64), params)
        reference = jax.jit(jax.value_and_grad(lambda x: loss_of(plain, x, batch)))(precise)
        reference = jax.device_get(reference)
    assert reference[0].dtype == np.float64
    for seed in 0, 1:
        assert_close(jax.tree.map(lambda x, i=seed: x[i], ours), reference, atol=2e-6)


DEEPER = {"model": {"n_layers": 2, "d_model": 32, "d_mlp": 64, "n_heads": 1}}


@pytest.mark.parametrize(
    ("spec", "overrides", "platform"),
    long_except(
        [0],
        [
            ("c2:mdm", {}, "cpu"),
            ("c2:mdm", {}, "gpu"),
            ("c2:mdm", DEEPER, "cpu"),
            # Enough tokens for a CPU to take the gradient of the first layer's lookup in bfloat16.
            ("grokking:ar", DEEPER | {"task.modulus": 31}, "cpu"),
        ],
    ),
)
def test_bfloat16_rounds_and_stays_near_float64(spec, overrides, platform):
    config = trainer(f"{spec},tiny", overrides).config
    (found,) = accuracy.errors(config, ["bfloat16"], platform)
    assert found["passed"]
    assert found["gradient"] > 1e-3


@pytest.mark.parametrize(
    ("spec", "overrides", "platform"),
    [
        ("c2:ar,quick", {}, "cpu"),
        ("c2:mdm,quick", {}, "gpu"),
        ("collatz:tiny", {}, "gpu"),
        ("c2:ar,tiny", {"train.fast_path": False}, "cpu"),
    ],
)
def test_bfloat16_keeps_small_activations_and_float32_weights_and_loss(spec, overrides, platform):
    def kept_bytes(one):
        # The weights are kept too, and do not shrink.
        kept = [
            x for x in jax.tree.leaves(one.traced_loss[1]) if x.size > 4 * 64 * 64 or "tiny" in spec
        ]
        return sum(x.size * x.dtype.itemsize for x in kept)

    full, half = (
        trainer(spec, overrides | {"train.precision": x}, platform) for x in ("float32", "bfloat16")
    )
    assert kept_bytes(half) < 0.9 * kept_bytes(full)
    batch = half.data.held_out.take(slice(64))
    results = backend.eval_shape(
        jax.value_and_grad(lambda x: loss_of(half, x, batch)), half.network.shapes
    )
    assert {x.dtype for x in jax.tree.leaves(results)} == {np.dtype("float32")}
