"""Each fast path is the plain model's function: same logits, loss, gradients and decoding."""

import jax
import numpy as np
import pytest
from helpers import KEY, assert_close, draw, learner, random_params, use_table

from arithjax import backend, inference
from arithjax.edits import add_direction, project_out
from arithjax.models.table import SITES, Table
from arithjax.models.table_accelerator import AcceleratorTable
from arithjax.models.table_cpu import CpuTable
from arithjax.models.tap import NO_TAP, Rows
from arithjax.training import paths


@pytest.fixture(autouse=True)
def the_table_wherever_it_applies(monkeypatch):
    monkeypatch.setattr(Table, "pays_off", lambda table, *_: table.config.n_layers == 1)


def both(spec, overrides):
    return [learner(spec, overrides | {"train.fast_path": fast}) for fast in (True, False)]


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        ("c2:ar", {}),
        ("c2:ar", {"task": {"digits": 2, "base": 7}, "objective.loss_span": "sequence"}),
        ("c2:ar", {"task": {"digits": 11, "base": 2, "digit_order": "lsd_first"}}),
        ("c2:mdm", {}),
        ("c2:mdm", {"task": {"digits": 3, "base": 16}, "model.positions": "sinusoidal"}),
        ("c2:mdm", {"task": {"digits": 9, "base": 3}, "objective.masking": "independent"}),
        ("multiplication:mdm", {}),
        ("c2:ar", {"model.n_layers": 2}),
        ("subtraction:mdm", {"model.n_layers": 2}),
        ("collatz:scratch", {"model.decoder": {"n_layers": 2, "d_model": 24, "n_heads": 3}}),
        ("collatz:scratch", {"task": {"base": 2, "max_n": 400}, "model.d_model": 48}),
    ],
)
def test_loss_gradients_and_decoding(spec, overrides, monkeypatch):
    fast, plain = both(f"{spec},tiny", overrides)
    params, batch = random_params(fast.shapes), draw(fast, 13)

    def results(objective):
        decoded = objective.decode(params, batch.prompt, KEY, objective.decoders[0])
        return jax.value_and_grad(objective.loss)(params, batch, KEY), decoded

    expected = backend.jit(lambda: results(plain.objective))()
    has_table = spec != "collatz:scratch" and fast.config.model.n_layers == 1
    for table in [CpuTable, AcceleratorTable][: 1 + has_table]:
        use_table(table, monkeypatch)
        assert_close(backend.jit(lambda: results(fast.objective))(), expected)


@pytest.mark.parametrize("variant", ["ar", "mdm"])
def test_the_table_gives_the_logits_of_every_answer_position(variant, monkeypatch):
    one = learner(f"c2:{variant},tiny")
    objective, params, (prompt, answer) = one.objective, random_params(one.shapes), draw(one, 5)
    answer = objective.default_input(answer)
    rows = Rows(np.tile(np.arange(5), 8), objective.first_prediction + np.repeat(np.arange(8), 5))

    def from_table():
        table = objective.table(objective.task.answer_choices)
        return table.tabulate(params, NO_TAP)(objective.sequence(prompt, answer), rows).T

    expected = backend.jit(lambda: objective.forward(params, prompt, answer, NO_TAP)[rows])()
    for table in CpuTable, AcceleratorTable:
        use_table(table, monkeypatch)
        # A new function each time, or JAX would reuse the first form's trace.
        assert_close(backend.jit(lambda: from_table())(), expected)


@pytest.mark.parametrize("variant", ["ar", "mdm"])
def test_the_table_reads_and_edits_activations_at_a_digit(variant, monkeypatch):
    fast, plain = both(f"c2:{variant},tiny", {})
    params, problems = random_params(fast.shapes), draw(fast, 5)
    generator = np.random.default_rng(0)
    edits = [
        project_out(SITES[0], generator.normal(size=(1, 5, 16)), digit=2),
        add_direction(SITES[0], generator.normal(size=(1, 5, 16)), digit=3),
        add_direction(SITES[1], generator.normal(size=(1, 5, 16)), digit=2),
    ]
    sites = tuple(inference.EditSite(edit.name, edit.function, edit.digit) for edit in edits)
    batch = inference.Batch(
        problems.prompt,
        generator.integers(16, size=(5, 8), dtype=np.int32),
        {digit: fast.objective.position_of(digit, np.zeros((5, 8), int)) for digit in (2, 3)},
        [(edit.values[0][0],) for edit in edits],
    )

    def results(objective):
        observe = inference.Observe(objective, sites, SITES, 2, pooled=False)
        decode = inference.Decode(objective, sites, objective.decoders[-1])
        return backend.jit(lambda b: [query(params, 0, b, 0) for query in (observe, decode)])(batch)

    expected = results(plain.objective)
    monkeypatch.setattr(fast.objective, "model", None)
    for table in CpuTable, AcceleratorTable:
        use_table(table, monkeypatch)
        assert_close(results(fast.objective), expected)


def test_encoding_a_fixed_set_once_changes_nothing():
    fast, plain = both("collatz:random_encoder,tiny", {})
    params, batch = random_params(fast.shapes), draw(fast, 8)
    trainable, frozen = paths.split(params, ["encoder"])

    def gradient(objective):
        prepared = objective.prepare(frozen, batch)
        assert hasattr(prepared, "states") == (objective is fast.objective)
        return jax.grad(lambda t: objective.loss(paths.merge(frozen, t), prepared, KEY))(trainable)

    assert_close(*(backend.jit(lambda o=one.objective: gradient(o))() for one in (fast, plain)))


@pytest.mark.parametrize("spec", ["c2:mdm", "c2:ar", "collatz:quick"])
def test_the_full_size_compiled_loss_and_gradients_match_float64(optimized, spec):
    fast, plain = both(spec, {})
    params, batch = random_params(fast.shapes, scale=0.08), draw(fast, 64)
    pair = jax.tree.map(lambda x: np.stack([x, x]), params)
    gradient = jax.vmap(lambda p: jax.value_and_grad(fast.objective.loss)(p, batch, KEY))
    ours = jax.device_get(backend.jit(gradient)(pair))
    with jax.enable_x64():
        precise = jax.tree.map(lambda x: np.array(x, np.float64), params)
        reference = jax.device_get(
            jax.jit(jax.value_and_grad(plain.objective.loss))(precise, batch, KEY)
        )
    assert reference[0].dtype == np.float64
    for seed in 0, 1:
        assert_close(jax.tree.map(lambda x, i=seed: x[i], ours), reference, atol=2e-6)
