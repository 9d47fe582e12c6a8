"""Notices edits to a user's components. A run holds no code, and so records a few numbers that
each of them gives on fixed inputs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from arithjax import backend
from arithjax.config.components import is_shipped
from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.errors import InputError
from arithjax.metrics.base import Measured, Metric, metrics_named, values_of
from arithjax.models.functions import Params
from arithjax.models.hooks import Hooks
from arithjax.models.network import BoundModel, Network
from arithjax.models.precision import Precision
from arithjax.objectives import Objective
from arithjax.programs import digest_of
from arithjax.randomness import Purpose, key_for
from arithjax.storage import RunDirectory
from arithjax.tasks.mixture import Mixture
from arithjax.tasks.split import Split
from arithjax.tasks.tokens import Problems

# By what is probed, such as "model's logits".
Probes = dict[str, list[float]]

_PROBLEMS, _STEPS, _NUMBERS = 4, 12, 48
# As a share of the largest number. Rounding differs between machines and compilers.
_TOLERANCE = 1e-3
_LEAST_SHARE = 1e-9
# Those of the code that a run's queries trace.
TRACED = _LOGITS, _DECODING = "model's logits", "objective's decoding"
# By the digest of a probe's program, its numbers. Code that has not changed is only traced.
_measured: dict[str, list[float]] = {}


def of_answers(config: Config) -> Probes:
    """Of what decides a checkpoint's answers."""
    own_ids = not is_shipped(type(config.task).position_ids)
    network, objective, probes = _network(config), config.objective, {}

    def logits(params: Params, batch: Problems) -> Array:
        return BoundModel(network, params).logits(*batch)

    def decoding(params: Params, batch: Problems) -> Array:
        model, key = BoundModel(network, params), key_for(0, Purpose.DECODING)
        return objective.decode(model, batch.prompt, key, objective.default_decoding).confidence

    if own_ids or not is_shipped(type(config.model)):
        probes[_LOGITS] = _measure(logits, network, config)
    if not is_shipped(type(objective)):
        probes["objective's causal"] = [float(objective.causal)]
        probes["objective's reads_answer"] = [float(objective.reads_answer)]
    if isinstance(config.task, Mixture) and not is_shipped(type(config.task)):
        shares = config.task.curriculum.summary
        probes["mixture's weights"] = shares.round(6).tolist()
        probes["mixture's small weights"] = np.log(shares + _LEAST_SHARE).round(4).tolist()
    if type(objective).decode is not Objective.decode:
        probes[_DECODING] = _measure(decoding, network, config)
    return probes


def of_training(config: Config) -> Probes:
    """Those, and of what decides the checkpoints."""
    network, probes = _network(config), of_answers(config)

    def gradient(params: Params, batch: Problems) -> Any:
        key = key_for(0, Purpose.MASKS)
        loss = jax.value_and_grad(
            lambda x: config.objective.loss(BoundModel(network, x), batch, key)
        )
        value, grads = loss(params)
        return value, jax.tree.map(jnp.linalg.norm, grads)

    def with_dropout(params: Params, batch: Problems) -> Array:
        return BoundModel(network, params, Hooks(key=key_for(0, Purpose.MODEL))).logits(*batch)

    def measured(metric: Metric, params: Params, batch: Problems) -> Any:
        model, key = Measured(config, network, network, params), key_for(0, Purpose.METRICS)
        # Values of any size weigh alike.
        return jax.tree.map(jnp.arcsinh, values_of(metric, model, batch, key))

    if not is_shipped(type(config.model)):
        probes["model's logits in training"] = _measure(with_dropout, network, config)
        initial = jax.tree.leaves(jax.device_get(network.initializer(np.int32(0))))
        probes["model's initial weights"] = _some([np.square(x).mean() ** 0.5 for x in initial])
    if not is_shipped(type(config.objective)):
        probes["objective's loss"] = _measure(gradient, network, config)
    if not is_shipped(type(config.optimizer)):
        probes["optimizer's updates"] = _updates(config, network)
    for metric in (x for x in metrics_named(config.eval.metrics) if not is_shipped(type(x))):
        probes[f"metric {metric.name}"] = _measure(
            partial(measured, metric), network, config, config.eval_size
        )
        probes[f"problems of the metric {metric.name}"] = [float(metric.on == "train")]
    return probes


def require_unchanged(directory: RunDirectory, now: Probes) -> None:
    require_equal(directory.path, directory.description()["probes"], now)


def require_equal(path: Path, recorded: Probes, now: Probes) -> None:
    for what in (what for what in now if what in recorded):
        old, new = np.array(recorded[what]), np.array(now[what])
        if old.shape != new.shape or abs(old - new).max() > _TOLERANCE * abs(old).max():
            raise InputError(
                f"{path} was trained with other code, which differs in the {what}. "
                "Restore that code, or train in another workdir."
            )


def _network(config: Config) -> Network:
    """At full precision, and with no kernel, so that all machines agree."""
    precision = Precision("float32", backend.platform(), plain=True)
    return Network(config.model, config.task, config.objective.causal, precision, fast_path=False)


def _measure(
    function: Callable[..., Any], network: Network, config: Config, size: int = _PROBLEMS
) -> list[float]:
    batch = Split(config.task, config.data).held_out.take(slice(size))
    program, arguments = backend.jit(function), (_noise(network.shapes, 0), batch)
    digest = digest_of(program.lower(*arguments).as_text(), batch)
    if digest not in _measured:
        _measured[digest] = _some(program(*arguments))
    return _measured[digest]


def _updates(config: Config, network: Network) -> list[float]:
    """How far some steps move the weights, on quadratic losses of changing size and centre."""
    optimizer, shapes = config.optimizer, trees.split(network.shapes, config.init.freeze)[0]
    hyper = optimizer.hyperparameters() | {"weight_decay": np.float32(0.5)}

    def moved(start: Params, centre: Params) -> Params:
        rule = optimizer.rule(hyper, jnp.float32(0.01))

        def step(carry: Any, index: Array) -> tuple[Any, None]:
            def loss(params: Params) -> Array:
                gap = optax.tree.add_scale(params, 2 * jnp.cos(index), centre)
                return jnp.exp(2 * jnp.sin(2 * index)) * optax.tree.norm(gap, squared=True)

            params, state = carry
            value, grads = jax.value_and_grad(loss)(params)
            updates, after = rule.update(
                grads, state, params, value=value, grad=grads, value_fn=loss
            )
            return (optax.apply_updates(params, updates), _like(after, state)), None

        steps = jnp.arange(_STEPS, dtype=jnp.float32)
        (params, state), _ = jax.lax.scan(step, (start, rule.init(start)), steps)
        return optax.tree.sub(optimizer.evaluated({"rule": state}, params), start)

    return _some(backend.jit(moved)(_noise(shapes, 0), _noise(shapes, 1)))


def _like(state: Any, before: Any) -> Any:
    """A loop's state must keep its dtypes."""
    return jax.tree.map(
        lambda new, old: new if new.dtype == old.dtype else new.astype(old.dtype), state, before
    )


def _noise(shapes: Params, seed: int) -> Params:
    """NumPy never changes what `RandomState` draws."""
    uniform = np.random.RandomState(seed).uniform

    def of_shape(shape: tuple[int, ...]) -> np.ndarray:
        return uniform(-1, 1, shape) * (2 / max(shape[-2:]) ** 0.5 if len(shape) > 1 else 1)

    return jax.tree.map(lambda x: np.float32(of_shape(x.shape)), shapes)


def _some(tree: Any) -> list[float]:
    """A few numbers of every array."""
    leaves = [np.ravel(x) for x in jax.tree.leaves(jax.device_get(tree)) if np.size(x)]
    each = -(-_NUMBERS // len(leaves))
    chosen = [x[np.random.RandomState(0).randint(len(x), size=min(each, len(x)))] for x in leaves]
    return [float(f"{x:.6g}") for x in np.nan_to_num(np.concatenate(chosen), posinf=0, neginf=0)]
