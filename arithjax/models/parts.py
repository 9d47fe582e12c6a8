"""One stack's MLP, norm and attention, ours or a user's, behind one way to call them."""

import inspect
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from arithjax.errors import InputError
from arithjax.models.attention import Attention
from arithjax.models.foreign import argument_names, users_modules
from arithjax.models.functions import Params, dropout
from arithjax.models.hooks import NO_HOOKS, Hooks, Rows
from arithjax.models.layers import Mlp, Norm, Normed, Unembed
from arithjax.models.ops import Ops
from arithjax.models.precision import materialize, widen
from arithjax.models.settings import TransformerSettings


def is_built_in(module: nn.Module) -> bool:
    return type(module) in (Mlp, Norm, Attention)


@dataclass(frozen=True, eq=False)
class Parts:
    """The Flax model uses `bound`. A kernel uses the functions of a layer's `Params`."""

    config: TransformerSettings
    ops: Ops
    mlp: nn.Module
    norm: nn.Module
    attention: nn.Module

    def __post_init__(self) -> None:
        for module in self.mlp, self.norm, self.attention:
            if not isinstance(module, nn.Module):
                raise InputError(f"A transformer's part must be a linen module, not {module!r}.")

    def bound(self, module: nn.Module, name: str) -> Callable[..., Array]:
        """Inside a compact method: `module` as its submodule, a function of (x, hooks)."""
        own = (
            module.copy(name=name, ops=self.ops) if is_built_in(module) else module.copy(name=name)
        )
        return (
            own
            if is_built_in(module)
            else lambda *given, **more: self._users(module, own, *given, **more)
        )

    def normalize(self, params: Params, name: str, x: Array, *, fold: bool = False) -> Any:
        """By the norm `name` of a layer or a stack. With `fold`, `Normed` if the norm is ours."""
        options = {"fold": fold} if is_built_in(self.norm) else {}
        return self.apply(self.norm, params.get(name, {}), x, NO_HOOKS, **options)

    def before(self, layer: Params, part: str, x: Array, *, fold: bool = False) -> Any:
        """What a sublayer reads."""
        if self.config.norm != "pre":
            return x
        return self.normalize(layer, f"{part}_norm", x, fold=fold)

    def after(self, layer: Params, part: str, x: Array) -> Array:
        """The residual stream, once a sublayer has added to it."""
        return self.normalize(layer, f"{part}_norm", x) if self.config.norm == "post" else x

    def final(self, stack: Params, x: Array, *, fold: bool = False) -> Any:
        return (
            x if self.config.norm == "none" else self.normalize(stack, "final_norm", x, fold=fold)
        )

    def mlp_update(self, layer: Params, x: Array, hooks: Hooks, *, fold: bool = True) -> Array:
        inputs = self.before(layer, "mlp", x, fold=fold and is_built_in(self.mlp))
        own = hooks if is_built_in(self.mlp) else hooks.silenced()
        return self.apply(self.mlp, layer.get("mlp", {}), inputs, own)

    def logits(self, stack: Params, x: Array, hooks: Hooks = NO_HOOKS) -> Array:
        table = stack["embed"]["token"]
        unembed = Unembed(self.config, self.ops, len(table), parent=None)
        variables = {"params": stack.get("unembed", {})}
        if hooks.wants("final"):
            final = hooks("final", self.final(stack, x))
        else:
            final = self.final(stack, x, fold=True)
        return jnp.asarray(unembed.apply(variables, final, table))

    def drops(self, hooks: Hooks) -> bool:
        return bool(self.config.dropout) and hooks.key is not None

    def dropout(self, part: str, update: Array, hooks: Hooks, rows: Rows) -> Array:
        if not self.drops(hooks):
            return update
        return dropout(update, self.config.dropout, _key(hooks, part), *rows, self.ops.axis)

    def in_float32(self) -> "Parts":
        """With the features last, and in plain `jax.numpy`."""
        return replace(self, ops=Ops())

    def init(self, module: nn.Module, key: Array, x: Array) -> Params:
        """The weights of a user's MLP or norm."""
        found: Params = {}

        def call(*arguments: Any, **named: Any) -> Any:
            result, variables = module.init_with_output(key, *arguments, **named)
            found.update(variables.get("params", {}))
            return result

        self._users(module, call, x, NO_HOOKS)
        return found

    def apply(
        self,
        module: nn.Module,
        params: Params,
        x: Array | Normed,
        hooks: Hooks = NO_HOOKS,
        **options: Any,
    ) -> Any:
        variables = {"params": params}
        if is_built_in(module):
            return module.clone(ops=self.ops).apply(variables, x, hooks, **options)
        rngs = None if hooks.key is None else {"dropout": _key(hooks, "stream")}

        def call(*arguments: Any, **named: Any) -> Any:
            return module.apply(variables, *arguments, rngs=rngs, **named)

        assert not isinstance(x, Normed)
        return self._users(module, call, x, hooks)

    def _users(
        self, module: nn.Module, call: Callable[..., Any], x: Array, hooks: Hooks, **offered: Any
    ) -> Array:
        """A user's module always has its features last."""
        names, rows = argument_names(module), jnp.moveaxis(x, self.ops.axis, -1)
        options = {name: value for name, value in offered.items() if name in names}
        if "hooks" in inspect.signature(type(module).__call__).parameters:
            options["hooks"] = hooks
        arguments = (rows, hooks) if "hooks" in names - options.keys() else (rows,)
        with users_modules(self.ops.precision, dense=replace(self.ops, axis=-1)):
            result = call(*arguments, **options)
        if getattr(result, "shape", None) != rows.shape:
            raise InputError(
                f"{type(module).__name__} must give an array of its input's shape, {rows.shape}, "
                f"not {getattr(result, 'shape', type(result).__name__)}."
            )
        moved = jnp.moveaxis(result, -1, self.ops.axis)
        precision = self.ops.precision
        if self.ops.axis == 0 and precision.platform == "cpu" and precision.name == "bfloat16":
            # XLA would fold this transpose into the next matmul, which then has no bfloat16 form.
            moved = materialize(widen(moved), precision)
        return moved.astype(x.dtype)


def _key(hooks: Hooks, name: str) -> Array:
    assert hooks.key is not None
    return jax.random.fold_in(hooks.key, zlib.crc32((hooks.prefix + name).encode()))
