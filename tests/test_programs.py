"""Effort follows the work, and changes no result beyond rounding."""

import gc
import logging
import subprocess
import sys
import time

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    assert_close,
    assert_same,
    finish,
    planted,
    start,
    train,
    trainer,
    without_key_bias,
)

import arithjax
from arithjax import backend
from arithjax.cost import cost_of
from arithjax.decoders import ORDERS
from arithjax.programs import Lowered
from arithjax.training import capacity, progress
from arithjax.training.ensemble import QUICK_STEPS, Ensemble
from arithjax.training.machine import MachineSettings

on_a_cpu = pytest.mark.skipif(not backend.on_cpu(), reason="an accelerator has one effort")


@pytest.fixture
def efforts(as_users_compile, monkeypatch):
    """Whether each executable that is asked for is a tuned one."""
    asked, executable = [], Lowered.executable
    monkeypatch.setattr(
        Lowered,
        "executable",
        lambda self, tuned: asked.append(tuned) or executable(self, tuned=tuned),
    )
    return asked


def test_a_cost_counts_a_loops_equations_once_and_its_elements_each_time():
    def body(x, _):
        return jnp.sin(x) + x, x.sum()

    traced = jax.make_jaxpr(lambda x: jax.lax.scan(body, x, length=7))(np.ones(100, "f"))
    assert cost_of(traced.jaxpr) == (3, 7 * 300)


@on_a_cpu
def test_little_work_is_quick_until_it_adds_up_and_much_work_is_tuned_at_once(efforts):
    x = np.linspace(0, 1, 200_000, dtype=np.float32)
    program = backend.jit(jnp.sin)
    for _ in range(8):
        assert_close(program(x), np.sin(x))
    assert efforts == sorted(efforts)
    assert (efforts[0], efforts[-1]) == (False, True)
    for arguments, options in ([np.tile(x, 8)], {}), ([x], {"more": 100}):
        backend.jit(jnp.sin)(*arguments, **options)
        assert efforts[-1]
    assert gc.isenabled()


@on_a_cpu
def test_an_effort_that_the_user_has_chosen_holds(efforts, monkeypatch):
    assert backend._quick_options()["xla_backend_optimization_level"] == 0
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=2")
    backend.jit(jnp.sin)(np.float32(1))
    assert efforts == [True]


@on_a_cpu
@pytest.mark.long
def test_a_run_resumes_bit_for_bit_across_the_change_of_programs(efforts, tmp_path, monkeypatch):
    # Sizes of its own, so that no program of another test is used.
    own = {"model.d_mlp": 40, "data.held_out": 147}
    short = train("c2:ar,tiny", tmp_path / "cut", own)
    assert not any(efforts)
    with monkeypatch.context() as patch:
        patch.setattr(Ensemble, "quick_steps", 0)
        tuned = train("c2:ar,tiny", tmp_path / "tuned", own)
    assert_close(without_key_bias(short.params()), without_key_bias(tuned.params()), atol=1e-4)
    assert_close(short.metrics.value.to_numpy(), tuned.metrics.value.to_numpy())

    straight = train("c2:ar,tiny", tmp_path / "straight", own | {"train.steps": 3000})
    assert efforts[-1]
    for steps in QUICK_STEPS, 50, 3000:
        cut = train("c2:ar,tiny", tmp_path / "cut", own | {"train.steps": steps})
    assert_same(cut.params(), straight.params())
    assert (
        cut.metrics.query(f"step != {QUICK_STEPS}").reset_index(drop=True).equals(straight.metrics)
    )


@on_a_cpu
@pytest.mark.long
def test_only_a_very_small_run_starts_quick_whatever_it_trains_beside(as_users_compile):
    def quick_steps(spec, runs=1, **overrides):
        one = trainer(spec, overrides)
        sharding = capacity.plan_sharding(one, runs * len(one.config.seeds), MachineSettings())
        return Ensemble([one.config] * runs, one, sharding).quick_steps

    assert quick_steps("c2:ar,tiny") == quick_steps("c2:ar,tiny", runs=50) == QUICK_STEPS
    assert quick_steps("c2:ar,tiny", seeds=range(100)) == QUICK_STEPS
    assert quick_steps("c2:mdm,quick") == 0
    assert quick_steps("c2:mdm", eval={"every": 10}, train={"precision": "bfloat16"}) == 0


def test_jaxs_debugging_modes_work():
    program, seen = backend.jit(lambda x: seen.append(x) or jnp.log(x)), []
    with jax.disable_jit():
        assert program(np.float32(1)) == 0
    assert seen == [1]
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        program(np.float32(-1))


def test_the_six_unmasking_orders_are_two_programs(mdm, caplog):
    edit = arithjax.edits.Edit("logits", lambda x: 1.125 * x)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        orders = [mdm.decode("15+27", decoder=x, edits=edit).order for x in ORDERS]
    assert sum(x.message.startswith("Compiling jit(Decode)") for x in caplog.records) == 2
    assert [x[0, 0].tolist() for x in orders[1:3]] == [[*range(8)], [*range(7, -1, -1)]]


def test_the_progress_line_says_when_it_compiles_for_more_than_a_moment(capsys, monkeypatch):
    bar, shown = progress.Progress(0, 10, shown=True), ""
    monkeypatch.setattr(progress, "_MOMENT_SECONDS", 60)
    with bar.compiling():
        pass
    assert "compiling" not in capsys.readouterr().err
    monkeypatch.setattr(progress, "_MOMENT_SECONDS", 0)
    with bar.compiling():
        for _ in range(3000):
            if "compiling" in (shown := shown + capsys.readouterr().err):
                break
            time.sleep(0.01)
    bar.close()
    assert "compiling" in shown
    assert "compiling" not in capsys.readouterr().err.rpartition("\r")[2]


@pytest.mark.slow
def test_programs_are_kept_between_processes_and_an_edited_component_gets_a_new_one(tmp_path):
    source = """import optax, arithjax
class Scaled(arithjax.Optimizer):
    name = "scaled"
    def transform(self, learning_rate, weight_decay):
        return optax.sgd({} * learning_rate)
"""
    env = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}

    def trained(name, factor):
        (tmp_path / "own.py").write_text(source.format(factor))
        flags = "--import", tmp_path / "own.py", "--config.optimizer.name=scaled"
        finish(
            start("train", "--config=grokking:tiny", *flags, "--workdir", tmp_path / name, env=env)
        )
        kept = len(list((tmp_path / "cache").glob("jit_advance*")))
        return kept, (tmp_path / name / "metrics.csv").read_text()

    first, again, edited = trained("a", 1), trained("b", 1), trained("c", 2)
    assert first == again
    assert (first[0], edited[0]) == (1, 2)
    assert first[1] != edited[1]


@pytest.mark.slow
def test_training_and_predicting_import_no_table_library(tmp_path):
    code = (
        "import sys, arithjax; arithjax.train('grokking:tiny', sys.argv[1]).predict('1+2');"
        "print({'pandas', 'scipy.stats', 'matplotlib'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr


def test_a_new_run_decodes_by_the_present_state_of_a_users_objective(tmp_path):
    first_tokens = []

    class Forced(arithjax.Objective):
        name = "forced"
        causal = True

        def loss(self, model, batch, key):
            return jnp.square(model.logits(*batch)).mean()

        def decode(self, model, prompt, key, decoder):
            decoded = super().decode(model, prompt, key, decoder)
            return decoded._replace(answer=decoded.answer.at[:, 0].set(first_tokens[-1]))

    for token in 3, 7:
        first_tokens.append(token)
        run = planted("c2:ar,tiny", tmp_path / str(token), {"objective.name": Forced.name})
        assert (run.decode(["15+27"]).answer[..., 0] == token).all()


def test_an_open_run_refuses_to_trace_code_that_has_changed(tmp_path):
    state = {"sign": 1.0}

    class Signed(nn.Module):
        @nn.compact
        def __call__(self, x):
            return state["sign"] * nn.Dense(x.shape[-1])(x)

    class Flipping(arithjax.Transformer):
        name = "flipping"

        def mlp(self):
            return Signed()

    run = planted("c2:ar,tiny", tmp_path, {"model.name": Flipping.name})
    one = jax.tree.map(lambda x: x[0], run.params())

    def logits(count):
        return run.activations(run.held_out.take([0] * count), "logits", answer_input="true")

    before, state["sign"] = logits(1)["logits"], -1.0
    calls = (
        lambda: logits(300),
        lambda: jax.jit(run.apply)(one, run.tokens("1+2")),
        lambda: run.map_seeds(run.loss, run.held_out.take(None)),
    )
    for call in calls:
        with pytest.raises(arithjax.ArithjaxError, match="differs in the model's logits"):
            call()
    state["sign"] = 1.0
    np.testing.assert_allclose(logits(300)["logits"][:, :1], before, atol=1e-5)
