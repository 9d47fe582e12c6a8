"""What must hold of a model and a device before anything is trained or written."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from arithjax import backend
from arithjax.config.components import is_shipped
from arithjax.errors import InputError
from arithjax.models.network import Network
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


def require_causal(network: Network) -> None:
    """A model that sees the token it is to predict would log a perfect accuracy."""
    if not network.causal or is_shipped(type(network.model)):
        return
    form, positions = network.task.format, np.array(network.layout.answer_positions)

    @backend.jit
    def change() -> Array:
        key = key_for(0, Purpose.WEIGHTS)
        # Noise, since a zero among the initial weights could hide a leak.
        params = jax.tree.map(
            lambda x: x + 0.1 * jax.random.normal(key, x.shape), network.init(key)
        )
        prompt = jnp.zeros((form.answer_length, form.prompt_length), jnp.int32)
        # Row j differs from the first answer in token j and all after it.
        later = jnp.triu(jnp.ones((form.answer_length,) * 2, jnp.int32))
        rows = np.arange(form.answer_length), positions
        one, other = (
            network.forward(params, prompt, answer)[rows] for answer in (0 * later, later)
        )
        return jnp.abs(one - other).max() / jnp.abs(one).max()

    if change() > 1e-4:
        raise InputError(
            f"The model {network.model.name!r} was built with causal=True, but its logits depend "
            "on later tokens. Mask those when `causal` is true."
        )
