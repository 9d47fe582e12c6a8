"""How one seed starts, trains and is evaluated. These are pure functions with no seed axis."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from arithjax import backend
from arithjax.config.schema import Config, DataConfig
from arithjax.errors import InputError, unknown
from arithjax.models.layers import Params
from arithjax.objectives import make_objective
from arithjax.randomness import Purpose, key_for
from arithjax.tasks import Problems, Task, task_of
from arithjax.tasks.sampling import Source
from arithjax.training import optimizer, paths
from arithjax.training.optimizer import Hyperparameters, Moments

HEALTHY = -1


class Member(NamedTuple):
    """What stays the same while a seed trains."""

    seed: Any
    hyper: Hyperparameters
    frozen: Params


class State(NamedTuple):
    """`loss_sum` starts over every `eval.every` steps; `diverged_at` is a step, or HEALTHY."""

    params: Params
    moments: Moments
    loss_sum: Any
    diverged_at: Any


@functools.lru_cache(maxsize=8)
def source_of(task: Task, data: DataConfig) -> Source:
    if data.distribution not in task.distributions:
        raise unknown("data.distribution", data.distribution, task.distributions)
    return task.source(data)


class Learner:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.objective = make_objective(config, task_of(config))
        self.source = source_of(task_of(config), dataclasses.replace(config.data, seed=None))
        self.held_out = self.source.held_out
        self.shapes = jax.eval_shape(self.initial_params, 0)
        trainable, _ = paths.split(self.shapes, config.init.freeze)
        if not trainable:
            raise InputError("init.freeze must leave some weights to train.")
        self._wholly_frozen = [name for name in self.shapes if name not in trainable]

    def initial_params(self, seed: Array) -> Params:
        pinned = self.config.init.seed
        return self.objective.init(key_for(seed if pinned is None else pinned, Purpose.WEIGHTS))

    def fixed_set(self, seed: Array) -> Problems:
        return self.source.fixed_set(self._data_key(seed, Purpose.DATA, 0), self.config.data.size)

    def epoch_set(self, seed: Array, epoch: Array) -> Problems:
        """The problems of a resampled epoch."""
        return self.source.draw(
            self._data_key(seed, Purpose.DATA, epoch + 1), self.config.data.size
        )

    def advance(self, state: State, member: Member, start: Array, stop: Array) -> State:
        """Takes steps `start` to `stop - 1`. Both are traced, so a run compiles this once."""
        config, seed = self.config, member.seed
        per_epoch, batch_size = config.steps_per_epoch, config.train.batch_size

        def train_epoch(epoch: Array, state: State) -> State:
            if config.data.resample == "never":
                shuffle = self._data_key(seed, Purpose.SHUFFLE, epoch)
                problems, order = fixed, jax.random.permutation(shuffle, config.data.size)
            elif config.data.resample == "epoch":
                problems, order = self.epoch_set(seed, epoch), jnp.arange(config.data.size)

            def train_step(step: Array, state: State) -> State:
                if config.data.resample == "step":
                    batch = self.source.draw(
                        self._data_key(seed, Purpose.DATA, step + 1), batch_size
                    )
                else:
                    index = jax.lax.dynamic_slice_in_dim(
                        order, step % per_epoch * batch_size, batch_size
                    )
                    batch = jax.tree.map(lambda rows: rows[index], problems)
                return self.step(state, member, batch, step)

            first, last = (
                jnp.maximum(start, epoch * per_epoch),
                jnp.minimum(stop, (epoch + 1) * per_epoch),
            )
            return jax.lax.fori_loop(first, last, train_step, state)

        with backend.precision(config.train.precision):
            if config.data.resample == "never":
                frozen = {name: member.frozen[name] for name in self._wholly_frozen}
                fixed = self.objective.prepare(frozen, self.fixed_set(seed))
            return jax.lax.fori_loop(start // per_epoch, -(-stop // per_epoch), train_epoch, state)

    def step(self, state: State, member: Member, batch: Any, step: Array) -> State:
        def loss_of(trainable: Params) -> Array:
            key = key_for(member.seed, Purpose.MASKS, step)
            return self.objective.loss(paths.merge(member.frozen, trainable), batch, key)

        loss, grads = jax.value_and_grad(loss_of)(state.params)
        params, moments = optimizer.update(
            self.config, member.hyper, step, state.params, grads, state.moments
        )
        loss_sum = jnp.where(step % self.config.eval.every == 0, 0, state.loss_sum) + loss
        diverges = (state.diverged_at == HEALTHY) & ~jnp.isfinite(loss)
        return State(params, moments, loss_sum, jnp.where(diverges, step, state.diverged_at))

    def evaluate(self, state: State, member: Member, step: Array) -> dict[str, Array]:
        config, params = self.config, paths.merge(member.frozen, state.params)
        if config.data.resample == "never":
            seen = self.fixed_set(member.seed)
        else:
            seen = self.epoch_set(member.seed, jnp.maximum(step - 1, 0) // config.steps_per_epoch)
        seen, unseen = (part.take(slice(config.eval.size)) for part in (seen, self.held_out))
        both = Problems(*map(jnp.concatenate, zip(seen, unseen, strict=True)))
        with backend.precision(config.train.precision):
            solved = self.objective.solved(params, both, key_for(member.seed, Purpose.DECODING))

        finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
        healthy = state.diverged_at == HEALTHY
        return {
            "loss": state.loss_sum / ((step - 1) % config.eval.every + 1),
            "train_accuracy": solved[: seen.size].mean(),
            "held_out_accuracy": solved[seen.size :].mean(),
            "diverged_at": jnp.where(healthy & ~finite, step, state.diverged_at),
        }

    def _data_key(self, seed: Array, purpose: Purpose, step: Array | int) -> Array:
        pinned = self.config.data.seed
        return key_for(seed if pinned is None else pinned, purpose, step)
