"""Runs a user's linen modules at our precision, with dropout in training alone."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax

from arithjax.models.ops import Ops
from arithjax.models.precision import Precision


@contextlib.contextmanager
def users_modules(precision: Precision, *, dense: Ops | None = None) -> Iterator[None]:
    """With `dense`, those ops compute every ordinary `nn.Dense`."""

    def intercept(method: Callable[..., Any], arguments: Any, options: Any, context: Any) -> Any:
        module = context.module
        if context.method_name != "__call__" or options.keys() & {"inputs", "rng"}:
            return method(*arguments, **options)
        if type(module) is nn.Dropout:
            if not module.has_rng(module.rng_collection):
                return arguments[0]
            if module.deterministic is None and len(arguments) == 1:
                options = {"deterministic": False} | options
        elif dense and _is_ordinary_dense(module):
            y = dense.dense(
                dict(module.variables["params"]), jax.numpy.moveaxis(arguments[0], -1, dense.axis)
            )
            return jax.numpy.moveaxis(y, dense.axis, -1)
        return method(*arguments, **options)

    with nn.intercept_methods(intercept), jax.default_matmul_precision(precision.jax_precision):
        yield


def argument_names(module: nn.Module) -> frozenset[str]:
    """Those of its `__call__`. A second one that has no default counts as `hooks`."""
    parameters = inspect.signature(type(module).__call__).parameters
    positional = [x for x in parameters.values() if x.kind == x.POSITIONAL_OR_KEYWORD][2:]
    has_hooks = positional and positional[0].default is inspect.Parameter.empty
    second = {"hooks"} if has_hooks and positional[0].name != "mask" else set()
    return frozenset(parameters.keys() | second)


def _is_ordinary_dense(module: Any) -> bool:
    return (
        type(module) is nn.Dense
        and module.dtype is module.precision is module.dot_general is module.dot_general_cls is None
        and not module.is_initializing()
        and all(hasattr(x, "shape") for x in module.variables["params"].values())
    )
