"""The weights of the transformer stack that gives the logits, whatever parts it has."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from arithjax.errors import NotEnoughData
from arithjax.models.functions import Params
from arithjax.models.hooks import NO_HOOKS
from arithjax.models.parts import Parts, is_built_in
from arithjax.models.settings import TransformerSettings
from arithjax.run import Run


@dataclass(frozen=True)
class OutputStack:
    """Its methods take one seed's weights.

    Attributes:
      prefix: goes before the names of its activations.
    """

    parts: Parts
    prefix: str

    @classmethod
    def of(cls, run: Run) -> "OutputStack":
        if not (parts := run.network.parts):
            raise NotEnoughData(
                f"This reads the weights of an arithjax.Transformer, not {run.config.model.name}."
            )
        return cls(parts[-1], "decoder." if len(parts) > 1 else "")

    @property
    def settings(self) -> TransformerSettings:
        return self.parts.config

    def weights(self, params: Params) -> Params:
        return params["decoder"] if self.prefix else params

    def normalize(self, weights: Params, name: str, x: Array) -> Array:
        """By the norm `name` among the `weights` of a layer or of the stack."""
        return self.parts.in_float32().normalize(weights, name, x)

    @property
    def row_wise_sites(self) -> tuple[str, ...]:
        """The residual streams after the last attention, from which each position goes on alone."""
        layer = self.prefix + self.settings.layer_sequence[-1][1]
        return f"{layer}post_{'cross_' if self.prefix else ''}attention", f"{layer}post_mlp"

    def logits_from(self, params: Params, site: str, x: Array) -> Array:
        """The rest of the model, on vectors (..., model) at one of the `row_wise_sites`."""
        parts, stack = self.parts.in_float32(), jax.tree.map(jnp.asarray, self.weights(params))
        if self.settings.d_mlp and site == self.row_wise_sites[0]:
            layer = stack[self.settings.layer_sequence[-1][0]]
            x = parts.after(layer, "mlp", x + parts.mlp_update(layer, x, NO_HOOKS))
        return parts.logits(stack, x)

    def unembedding(self, stack: Params) -> tuple[Any, Any]:
        """The matrix (model, vocab), and the bias."""
        own = stack.get("unembed", {})
        kernel = stack["embed"]["token"].T if self.settings.tie_embeddings else own["kernel"]
        return kernel, own.get("bias", 0 * kernel[0])

    def neurons_to_logits(self, stack: Params) -> NDArray[np.float64]:
        """The linear map from the last MLP's units."""
        settings = self.settings
        if not settings.d_mlp or not all(map(is_built_in, (self.parts.mlp, self.parts.norm))):
            raise NotEnoughData("This needs the built-in MLP and norm.")
        last = stack[settings.layer_sequence[-1][0]]
        written = last["mlp"]["output"]["kernel"].astype(float)
        norms = [last["mlp_norm"]] if settings.norm == "post" else []
        for norm in [*norms, stack["final_norm"]] if settings.norm != "none" else []:
            if settings.norm_type == "layer":
                written -= written.mean(axis=1, keepdims=True)
            written *= norm["scale"]
        return written @ self.unembedding(stack)[0]
