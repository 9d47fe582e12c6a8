"""Times arithjax's step, and counts its arithmetic. Each function runs in a worker process."""

import itertools
import os
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from arithjax import backend
from arithjax.config.groups import PrecisionName
from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.ensemble.sharding import SeedSharding
from arithjax.models.functions import Params
from arithjax.models.precision import Precision
from arithjax.training.capacity import plan_sharding
from arithjax.training.checks import require_precision
from arithjax.training.ensemble import QUICK_STEPS, Ensemble
from arithjax.training.machine import MachineSettings
from arithjax.training.step import Trainer


def fresh_ensemble(config: Config, platform: str | None = None) -> Ensemble:
    trainer = Trainer(config, platform)
    ensemble = Ensemble(
        [config], trainer, plan_sharding(trainer, len(config.seeds), MachineSettings())
    )
    ensemble.load(ensemble.initial_params())
    return ensemble


def setup(
    config: Config, xla_flags: str = "", kernel_platform: str | None = None
) -> Callable[[int], None]:
    """Returns a function that trains for a number of steps, sampling and shuffling included.

    The compilation cache is off. `kernel_platform` selects the kernels of another platform.
    """
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {xla_flags}".strip()
    jax.config.update("jax_enable_compilation_cache", False)
    ensemble = fresh_ensemble(config, kernel_platform)
    # The count starts past the first steps, which take an unoptimized program.
    done = QUICK_STEPS

    def train(steps: int) -> None:
        nonlocal done
        ensemble.advance(done, done + steps)
        done += steps

    return train


def step_flops(config: Config, platform: str) -> float:
    """Returns XLA's count of FLOPs for one seed's loss and gradient, without an accelerator."""
    jax.config.update("jax_platforms", "cpu")
    trainer = Trainer(config, platform)

    def step(carry: Any, constants: Any, fixed: Any) -> Any:
        batch, memory = trainer.data.batch(constants.seed, fixed, carry.epoch, jax.numpy.int32(0))

        def loss(trainable: Params) -> Any:
            params = trees.merge(constants.frozen, trainable)
            # The loss takes the whole batch, since slices of it would repeat some work.
            return trainer.loss(params, batch, constants.seed, 0, memory, sliced=False)

        return jax.value_and_grad(loss)(carry.state.params)

    # XLA counts a loop's body once, so `disable_jit` unrolls the loops while they are traced.
    with backend.pinned(), jax.disable_jit():
        costs: Any = jax.jit(step).lower(*trainer.shapes).cost_analysis()
    return float(costs["flops"])


def describe_machine(precision: PrecisionName) -> dict[str, Any]:
    """Returns the devices, and the best rate of one large matmul on all of them at once."""
    platform, count = backend.platform(), jax.local_device_count()
    require_precision(precision)
    size, arithmetic = 2048 if platform == "cpu" else 8192, Precision(precision, platform)
    sharding = SeedSharding.over(count, jax.local_devices(), most_held=1, most_at_once=1)
    noise: Any = np.random.default_rng(0).random((count, size, size), np.float32)
    matrices = sharding.spread(arithmetic.store(noise))
    square, timestamps = sharding.vectorize(lambda x: arithmetic.matmul("ij,jk->ik", x, x)), []
    for _ in range(8):
        jax.block_until_ready(square(matrices, tuned=True))
        timestamps.append(time.perf_counter())
    return {
        "jax": jax.__version__,
        "platform": platform,
        "devices": f"{count} x {jax.local_devices()[0].device_kind}",
        "flops": count * 2 * size**3 / min(b - a for a, b in itertools.pairwise(timestamps)),
    }
