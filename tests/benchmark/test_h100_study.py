"""Every program of the addition study, as XLA's GPU compiler builds it for 30 seeds, fits a 16 GB
card. No card is needed."""

import functools

import jax
import numpy as np
import pytest
from helpers import planted

import arithjax
from arithjax import backend
from arithjax.benchmark import h100
from arithjax.config import make_config, resolve
from arithjax.ensemble.sharding import SeedSharding, Vectorized
from arithjax.papers.addition.conditions import conditions
from arithjax.run import planning
from arithjax.run.batching import SeedMapper, _one_seed_shapes
from arithjax.training.machine import MachineSettings
from arithjax.training.step import Trainer

pytestmark = [pytest.mark.h100, pytest.mark.filterwarnings("ignore:Some donated buffers")]

SEEDS = 30
# JAX takes at most three quarters of a card.
POOL = 0.75 * 16e9
CONDITIONS = {one.name: one for one in conditions("paper")}


def in_ci(chosen, names):
    """All other `names` wait for `make test-h100-study`."""
    return [pytest.param(x, marks=[] if x in chosen else [pytest.mark.matrix]) for x in names]


@pytest.fixture(scope="module")
def card():
    return h100.device()


def peak_bytes(card, function, own, shared=(), at_once=SEEDS):
    """Returns what the program holds at its peak: its arguments, its results and its scratch."""
    sharding = SeedSharding(SEEDS, (card,), SEEDS, at_once)
    first, *rest = sharding.chunk_shapes(own)
    on_card = jax.sharding.make_single_device_sharding(card)
    shared = jax.tree.map(lambda x: jax.ShapeDtypeStruct((), x.dtype, sharding=on_card), shared)
    program = jax.jit(sharding.program(function), compiler_options=backend.GPU_OPTIONS)
    with backend.pinned():
        counted = program.lower(first, rest, shared).compile().memory_analysis()
    held = counted.argument_size_in_bytes + counted.output_size_in_bytes
    return held + counted.temp_size_in_bytes


@pytest.mark.parametrize("name", in_ci(["ar_c2", "mdm_c2", "ar_resampled"], CONDITIONS))
def test_each_condition_trains_all_seeds_at_once(card, name):
    # A graft's source changes no program.
    config = resolve(make_config(CONDITIONS[name].config(), {"init.copy": ()}))
    assert len(config.seeds) == SEEDS
    one, step = Trainer(config, "gpu"), np.int32(0)
    starting = one.trainable_shapes, one.shapes[1], one.data.kept_shapes
    assert peak_bytes(card, one.start, starting, (step,)) < POOL
    assert peak_bytes(card, one.advance, one.shapes, (step, step)) < POOL
    assert peak_bytes(card, one.evaluate, (*one.shapes, one.data.tested_shapes), (step,)) < POOL


def queries_of(run, analyses, monkeypatch):
    """Runs the analyses here, and returns each distinct call with the shapes of its batch."""
    found, plan = {}, SeedMapper._plan

    def recorded(self, call, shapes, size, count=1):
        key = call.function, str(shapes(size)), jax.tree.structure(call.shared)
        found[key] = call, shapes, size
        return plan(self, call, shapes, size, count)

    monkeypatch.setattr(SeedMapper, "_plan", recorded)
    for name, options in analyses.items():
        if callable(options):
            arithjax.analyze(run, options)
        else:
            arithjax.analyze(run, name, **options)
    return list(found.values())


def planned_for_a_card(card, call, shapes, size):
    """Returns the library's plan, with the GPU compiler's count as its measure, and its peak."""
    by_seed = [_one_seed_shapes(chunks[0]) for chunks in call.by_seed]

    @functools.cache
    def peak(plan):
        own = *by_seed, shapes(plan.problems)
        return peak_bytes(card, call.function, own, call.shared, plan.program.sharding.at_once)

    widest = SeedSharding(SEEDS, (card,), SEEDS, SEEDS)
    machine = MachineSettings(memory_gb=0.7 * POOL / 1e9)
    plan = planning.within_memory(lambda x: Vectorized(x, None), peak, widest, size, machine)
    return plan, peak(plan)


@pytest.mark.parametrize("name", in_ci(["mdm_c2"], ["ar_c2", "mdm_c2"]))
def test_each_analysis_is_planned_to_fit(card, name, tmp_path, monkeypatch):
    condition = CONDITIONS[name]
    analyses = dict(condition.analyses) | {"sharpness": {}}
    # A search's length changes no shape.
    analyses["interchange"] = analyses["interchange"] | {"iterations": 2}
    monkeypatch.setattr(backend, "platform", lambda: "gpu")
    monkeypatch.setattr("arithjax.metrics.curvature._TOLERANCE", np.inf)
    run = planted(condition.config(), tmp_path, {"seeds": (0,)}, scale=0.05)

    narrowed = set()
    queries = queries_of(run, analyses, monkeypatch)
    for call, shapes, size in queries:
        plan, peak = planned_for_a_card(card, call, shapes, size)
        kind = type(getattr(call.function, "function", call.function)).__name__
        assert peak < POOL
        if plan.program.sharding.at_once < SEEDS:
            narrowed.add(kind)
    assert len(queries) > 8
    assert narrowed == {"Search", "TopEigenvalue"}
