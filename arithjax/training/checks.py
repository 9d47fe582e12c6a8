"""What must hold of a model and a device before anything is trained or written."""

import functools

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from arithjax import backend
from arithjax.config.components import is_shipped
from arithjax.errors import InputError
from arithjax.models.functions import Params
from arithjax.models.network import Network
from arithjax.models.parts import Parts, is_built_in
from arithjax.randomness import Purpose, key_for

_AMPERE = 8


def require_precision(name: str) -> str:
    """Refuses a precision that the device lacks. Gives the words for how it computes one."""
    device = jax.local_devices()[0]
    # NVIDIA's is a version such as "7.5"; AMD's is a name such as "gfx90a".
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    older = major.isdigit() and int(major) < _AMPERE
    if name == "bfloat16" and older:
        raise InputError(
            f"This {device.device_kind} has no bfloat16, which needs an Ampere card or later. "
            "Train with train.precision=float32; a bfloat16 run can still be analysed here."
        )
    if name == "tf32" and device.platform == "tpu":
        return "tf32 (three bfloat16 passes on a TPU)"
    if name == "tf32" and (older or device.platform == "cpu"):
        return "float32 (this device has no tf32)"
    return name


def require_sound(network: Network) -> None:
    """Refuses a user's model that would give wrong numbers."""
    if is_shipped(type(network.model)):
        return
    for parts in network.parts:
        for method, module in ("mlp", parts.mlp), ("normalization", parts.norm):
            if not is_built_in(module) and not _is_row_wise(parts, module):
                raise InputError(
                    f"The {method}() of {network.model.name!r} must treat each row of its input on "
                    "its own, whatever the shape. Mix positions in attention()."
                )
    if network.causal:
        _require_causal(network)


def _is_row_wise(parts: Parts, module: nn.Module) -> bool:
    """A kernel gives it only some rows, in another order."""
    parts = parts.in_float32()

    @backend.jit
    def change() -> Array:
        key = key_for(0, Purpose.WEIGHTS)
        x = jax.random.normal(key, (2, 3, parts.config.d_model))
        apply = functools.partial(parts.apply, module, _with_noise(parts.init(module, key, x), key))
        alone = jax.vmap(apply)(x.reshape(6, 1, -1)).reshape(x.shape)
        return jnp.abs(apply(x) - alone).max() / jnp.abs(alone).max()

    try:
        return not change() > 1e-3
    except flax.errors.ScopeParamShapeError:
        return False


def _with_noise(params: Params, key: Array) -> Params:
    """A zero among the initial weights could hide a leak."""
    return jax.tree.map(lambda x: x + 0.1 * jax.random.normal(key, x.shape), params)


def _require_causal(network: Network) -> None:
    """A model that sees the token it is to predict would log a perfect accuracy."""
    spec, positions = network.layout.spec, np.array(network.layout.answer_positions)

    @backend.jit
    def change() -> Array:
        key = key_for(0, Purpose.WEIGHTS)
        params = _with_noise(network.init(key), key)
        prompt = jnp.zeros((spec.answer_length, spec.prompt_length), jnp.int32)
        # Row j differs from the first answer in token j and all after it.
        later = jnp.triu(jnp.ones((spec.answer_length,) * 2, jnp.int32))
        rows = np.arange(spec.answer_length), positions
        one, other = (
            network.forward(params, prompt, answer)[rows] for answer in (0 * later, later)
        )
        return jnp.abs(one - other).max() / jnp.abs(one).max()

    if change() > 1e-4:
        raise InputError(
            f"The model {network.model.name!r} was built with causal=True, but its logits depend "
            "on later tokens. Mask those when `causal` is true."
        )
