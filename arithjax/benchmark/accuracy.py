"""Holds every kernel, at every precision, against the Flax model in float64."""

import dataclasses
import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from arithjax import backend, host
from arithjax.benchmark.workloads import WORKLOADS
from arithjax.config import Config, preset, resolve
from arithjax.models.functions import Params
from arithjax.models.network import BoundModel
from arithjax.randomness import Purpose, key_for
from arithjax.tasks import Problems
from arithjax.tasks.split import Split
from arithjax.training.networks import network_for

# The most that the gradient may be off, as a share of its length; the loss, a tenth of that.
# Rounding flips a few ReLUs, and each flip is a whole term of the gradient.
TOLERANCE = {"float32": 2e-3, "tf32": 4e-2, "bfloat16": 0.12}
_EXAMPLES = 64
_MINIBATCH: dict[str, Any] = {"train.batch_size": _EXAMPLES}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "ar": ("c2:ar", {"train.batch_size": "full"}),
    "mdm": ("c2:mdm", _MINIBATCH),
    "two layers": (
        "c2:mdm",
        _MINIBATCH | {"model": {"n_layers": 2, "activation": "gelu", "positions": "rotary"}},
    ),
    "circuits": ("c2:ar", _MINIBATCH | {"model.n_layers": 2}),
    "collatz": ("collatz:scratch", {"model.n_layers": 1}),
}
# The kernels are also checked on the configs of these benchmark workloads.
LONG_CASES = ("shape_l", "padded_mdm")


def check_kernels(scale: str, precisions: Iterable[str]) -> list[dict[str, Any]]:
    def check(name: str) -> list[dict[str, Any]]:
        found = errors(_config_of(name, scale), precisions)
        return [{"case": name} | row for row in found]

    backend.initialize()
    # Nearly all of the time is compiling, which threads share out.
    with ThreadPoolExecutor(host.cpu_count()) as pool:
        return [row for rows in pool.map(check, [*CASES, *LONG_CASES]) for row in rows]


def _config_of(case: str, scale: str) -> Config:
    if case in LONG_CASES:
        workload = WORKLOADS[case]
        return workload.config(workload.checked_scale(scale), "float32")
    spec, overrides = CASES[case]
    return resolve(preset(f"{spec},{scale}", overrides))


def errors(
    config: Config, precisions: Iterable[str], platform: str | None = None
) -> list[dict[str, Any]]:
    """For two seeds under vmap, the relative errors of the loss and of the gradient."""
    generator = np.random.default_rng(0)
    # The kernels take other forms for a batch of many rows, so a full batch is checked whole.
    size = config.batch_size if config.train.batch_size == "full" else _EXAMPLES
    batch = Split(config.task, config.data).fixed_sets((0,)).take((0, slice(size)))
    # Unlike initial weights, these have no zero bias or unit scale to hide a fault behind.
    params = jax.tree.map(
        lambda x: generator.normal(x.ndim == 1, 0.8 * len(x) ** -0.5, (2, *x.shape)).astype(
            np.float32
        ),
        network_for(config).shapes,
    )

    def loss_and_gradient(paths: set[str], params: Params, batch: Problems, **train: Any) -> Any:
        network = network_for(
            dataclasses.replace(config, train=dataclasses.replace(config.train, **train)), platform
        )

        def loss(params: Params) -> Any:
            return config.objective.loss(
                BoundModel(network, params, paths=paths), batch, key_for(0, Purpose.MASKS)
            )

        return jax.vmap(jax.value_and_grad(loss))(params)

    with backend.pinned(), jax.enable_x64():
        plain = functools.partial(loss_and_gradient, set(), fast_path=False, precision="float32")
        exact = jax.device_get(jax.jit(plain)(jax.tree.map(np.float64, params), batch))
    rows = []
    for precision in precisions:
        paths: set[str] = set()
        found = jax.device_get(
            backend.jit(functools.partial(loss_and_gradient, paths, precision=precision))(
                params, batch, tuned=True
            )
        )
        loss, gradient = map(_relative_error, found, exact)
        passed = 10 * loss < TOLERANCE[precision] and gradient < TOLERANCE[precision]
        path = " and ".join(paths)
        rows.append(
            {
                "path": path,
                "precision": precision,
                "loss": loss,
                "gradient": gradient,
                "passed": passed,
            }
        )
    return rows


def _relative_error(found: Any, exact: Any) -> float:
    found, exact = (
        np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]) for tree in (found, exact)
    )
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))
