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
from arithjax.models.hooks import require_known_axes
from arithjax.models.network import Network
from arithjax.models.parts import Parts, is_built_in
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.tokens import Problems

_AMPERE = 8
_LEAKS = (
    "gives a problem logits that depend on the other problems in its batch. Keep them apart.",
    "was built with causal=True, but its logits depend on later tokens. Mask those when `causal` "
    "is true.",
    "gives logits that depend on the padding. Hide it with the mask that its module is given.",
)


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


def require_sound(network: Network, problems: Problems) -> None:
    """Refuses a user's model that would give wrong numbers, trying it on a few problems."""
    if is_shipped(type(network.model)):
        return
    for parts in network.parts:
        for method, module in ("mlp", parts.mlp), ("normalization", parts.norm):
            if not is_built_in(module) and not _is_row_wise(parts, module):
                raise InputError(
                    f"The {method}() of {network.model.name!r} must treat each row of its input on "
                    "its own, whatever the shape. Mix positions in attention()."
                )
        if parts.config.positions == "rotary" and not is_built_in(parts.attention):
            raise InputError(
                f"Rotary positions are part of the built-in attention, which "
                f"{network.model.name!r} replaces. Choose other positions; or none, and rotate in "
                "your own module."
            )
    for name, shape in network.activation_shapes.items():
        require_known_axes(name, shape)
    _require_no_leak(network, problems.take(np.arange(min(problems.size, 8))))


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


def _require_no_leak(network: Network, problems: Problems) -> None:
    """A model that sees the token it is to predict would log a perfect accuracy, and one that sees
    other problems or padding would answer a problem in several ways."""
    layout, length = network.layout, network.layout.spec.answer_length
    prompt, answer = map(jnp.asarray, network.trim(problems))

    def differ(one: Array, other: Array) -> Array:
        return jnp.abs(one - other).max() > 1e-4 * jnp.abs(one).max()

    @backend.jit
    def leaks() -> list[Array | bool]:
        key = key_for(0, Purpose.WEIGHTS)
        params = _with_noise(network.init(key), key)
        # Row j differs from the first answer in token j and all after it.
        later = jnp.triu(jnp.ones((length, length), jnp.int32))
        blank, rows = jnp.zeros((length, prompt.shape[1]), jnp.int32), np.arange(length)
        prompts = jnp.concatenate([prompt, blank])
        first, second = (jnp.concatenate([answer, x]) for x in (0 * later, later))
        # One trace for all three: as it is, with other answers, and with other padding.
        usual, changed, padded = jax.lax.map(
            lambda x: network.refilled(params, prompts, *x),
            (jnp.stack([first, second, first]), jnp.array([0, 0, 1])),
        )
        read = len(prompt) + rows, np.array(layout.answer_positions)
        return [
            differ(usual[: len(prompt)], changed[: len(prompt)]),
            network.causal and differ(usual[read], changed[read]),
            differ(usual, padded),
        ]

    for leak, cause in zip(leaks(), _LEAKS, strict=True):
        if leak:
            raise InputError(f"The model {network.model.name!r} {cause}")
