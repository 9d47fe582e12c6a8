"""Queries take as much at once as fits the memory, and compile nothing that they have already."""

import gc
import logging
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_same, cli, planted, train

import arithjax
from arithjax import backend, edits, host
from arithjax.ensemble import memory
from arithjax.ensemble.sharding import SeedSharding, Vectorized
from arithjax.errors import InputError
from arithjax.programs import Lowered
from arithjax.run import planning


@pytest.fixture
def calls(monkeypatch):
    """Records each call's sharding, and the shape of one seed's last array."""
    made, call = [], Vectorized.__call__

    def recorded(self, *arguments, **options):
        made.append(
            (self.sharding, jax.tree.leaves([chunks[0] for chunks in arguments])[-1].shape[1:])
        )
        return call(self, *arguments, **options)

    monkeypatch.setattr(Vectorized, "__call__", recorded)
    return made


@pytest.fixture
def compilations(caplog):
    """Gives a function that returns the programs that JAX has lowered since its last call."""

    def since():
        names = [x.message.split()[1] for x in caplog.records if x.message.startswith("Compiling")]
        caplog.clear()
        # An edit's function is lowered for its fingerprint, and never compiled on its own.
        return [name for name in names if "eval_jaxpr" not in name and "unknown" not in name]

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        yield since


def a_megabyte_each(params, x):
    """Keeps a megabyte for each of `x`'s numbers, and gives 250,000 times each."""
    wide = jax.lax.optimization_barrier(jnp.tile(x[:, None], (1, 250_000)))
    return wide @ jnp.ones(250_000)


NUMBERS = np.arange(10, dtype=np.float32)[None]


@pytest.mark.skipif(not backend.on_cpu(), reason="the sizes are those of a CPU's two cores")
def test_less_memory_takes_fewer_problems_and_then_fewer_cores(ar, calls):
    for memory_gb in 1, 0.015, 0.0015:
        run = ar.with_machine(memory_gb=memory_gb)
        found = run.map_seeds(a_megabyte_each, NUMBERS, by_problem=True)
        assert_close(found, np.tile(250_000 * NUMBERS, (2, 1)))
    plans = dict.fromkeys((shape[0], sharding.threads) for sharding, shape in calls)
    assert list(plans) == [(32, 2), (4, 2), (1, 1)]
    with pytest.raises(InputError, match=r"needs [12]\.\d MB of memory for a single seed"):
        ar.with_machine(memory_gb=0.0005).map_seeds(a_megabyte_each, NUMBERS, by_problem=True)


def test_an_accelerator_takes_as_many_seeds_at_once_as_fit(tmp_path, calls, monkeypatch):
    def on_one_card(seeds):
        return SeedSharding.over(seeds, jax.devices()[:1], most_held=seeds, most_at_once=seeds)

    for module in "planning", "checkpoints":
        monkeypatch.setattr(f"arithjax.run.{module}.sharding_for", on_one_card)
    run = planted("c2:ar,tiny", tmp_path, {"seeds": range(12)})
    by_seed = NUMBERS + np.arange(12, dtype=np.float32)[:, None]
    calls.clear()
    for machine in {"memory_gb": 1}, {"memory_gb": 0.045}, {"memory_gb": 1, "seeds_at_once": 2}:
        found = run.with_machine(**machine).map_seeds(a_megabyte_each, by_seed)
        assert_close(found, 250_000 * by_seed)
    assert [sharding.at_once for sharding, _ in calls] == [12, 4, 2]


def test_analyze_takes_the_machines_settings_in_python_and_on_the_command_line(ar, capsys):
    with pytest.raises(InputError, match="raise memory_gb"):
        arithjax.analyze(ar, "accuracy", memory_gb=1e-6)
    status, _, error = cli(capsys, "analyze", "accuracy", "--workdir", ar.path, "--memory-gb=1e-6")
    assert status != 0
    assert "raise memory_gb" in error


@pytest.mark.parametrize(
    ("count", "most", "size"),
    [(1, 999, 1), (5, 999, 32), (300, 999, 512), (300, 45, 32), (9, 3, 2)],
)
def test_a_batch_follows_the_number_and_the_length_of_the_problems(count, most, size):
    assert planning.batch_size_for(count, most) == size


def test_a_card_that_another_process_shares_offers_only_what_is_free(monkeypatch):
    stats = {"bytes_limit": 60e9, "bytes_in_use": 1e9, "pool_bytes": 3e9}
    card = types.SimpleNamespace(platform="gpu", local_hardware_id=1, memory_stats=lambda: stats)
    free_mib = {"--id=5": "1000\n", "--id=6": "[N/A]\n"}
    monkeypatch.setattr(host, "nvidia_smi", lambda *arguments: free_mib[arguments[-1]])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    assert memory.usable_on(card) == pytest.approx(0.7 * (2e9 + 1000 * 2**20))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert memory.usable_on(card) == pytest.approx(0.7 * 59e9)


def test_a_limit_on_the_process_bounds_what_is_free(monkeypatch):
    monkeypatch.setattr(host, "memory_bytes", lambda: 10**9)
    assert host.free_bytes() < 10**9 - 10**8


def test_another_problem_digit_or_head_compiles_nothing(tmp_path, compilations):
    run = planted("c2:ar,tiny", tmp_path, {"model.n_layers": 2, "model.d_mlp": 44})

    def ask(problem, head, digit):
        ablation = edits.ablate_head(head, "layer_0.head_output", digit=digit)
        return run.activations(problem, "final", digit=digit, edits=ablation)["final"]

    compilations()
    first = ask("15+27", 0, 1)
    assert compilations() == ["jit(Decode)", "jit(Observe)"]
    others = ask("15+28", 0, 1), ask("15+27", 1, 1), ask("15+27", 0, 2)
    assert not compilations()
    assert not any(np.allclose(first, other) for other in others)


@pytest.mark.skipif(not backend.on_cpu(), reason="an accelerator vmaps its seeds")
def test_another_number_of_seeds_compiles_nothing_and_changes_no_seed(tmp_path, compilations):
    def trained(seeds):
        run = train("c2:ar,tiny", tmp_path / str(seeds), {"seeds": range(seeds), "model.d_mlp": 36})
        run.predict("1+2")
        return jax.tree.map(lambda x: x[0], run.params())

    alone = trained(1)
    assert "jit(advance)" in compilations()
    assert_same(trained(5), alone)
    assert not compilations()


def test_an_analysis_keeps_no_run_alive(ar):
    run = arithjax.load(ar.path)
    arithjax.analyze(run, "patching", size=8)
    is_alive = weakref.ref(run._checkpoints)
    del run
    gc.collect()
    assert is_alive() is None


@pytest.mark.skipif(not backend.on_cpu(), reason="the sizes are those of a CPU's two cores")
def test_training_narrows_when_its_programs_outgrow_the_estimate(ar, tmp_path, calls, monkeypatch):
    monkeypatch.setattr(Lowered, "working_bytes", lambda *_, **__: 6 * 10**8)
    narrow = train("c2:ar,tiny", tmp_path / "narrow", memory_gb=1)
    assert {sharding.threads for sharding, _ in calls[1:]} == {1}
    assert_same(narrow.params(), ar.params())
    with pytest.raises(InputError, match=r"One seed needs about 60\d.\d MB"):
        train("c2:ar,tiny", tmp_path / "refused", memory_gb=0.5)
