"""Self-attention through each head's QK and OV circuits, without keys or values.

A head then compares and mixes the layer's inputs themselves. That is less work where the inputs
have few coordinates, as in the first layer, or where few positions ask, as in the last.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from arithjax.models.functions import MASK_VALUE, Params
from arithjax.models.ops import Ops

# A multiplication in one example's small matmul costs about as much as this many in a large one.
_SMALL_MATMUL_COST = 3
# With fewer, a CPU gains nothing, and a GPU moves more bytes.
_FEWEST_KEYS = 8


@dataclass(frozen=True, kw_only=True)
class QkOv:
    """For one layer. `queries` and `keys` count positions, and an input has `coordinates`."""

    ops: Ops
    width: int
    heads: int
    coordinates: int
    queries: int
    keys: int
    batch: int

    def pay_off(self, *, looked_up: bool) -> bool:
        """Counts an example's multiplications, against projections that may be `looked_up`."""
        mixing = 2 * self.queries * self.keys * _SMALL_MATMUL_COST
        weights = min(self._multiplied_cost, self._factored_cost)
        projections = self.queries if looked_up else 2 * (self.queries + self.keys)
        by_circuits = weights + mixing * self.heads * self.coordinates
        by_projections = projections * self.width**2 + mixing * self.width
        return self.keys >= _FEWEST_KEYS and by_circuits < by_projections

    def attend(
        self,
        attention: Params,
        x: Float[Array, "coordinate key batch"],
        asking: slice,
        attention_mask: Bool[Array, "#key #query #batch"],
    ) -> Float[Array, "model query batch"]:
        """What the layer adds to the residual stream at the positions that are `asking`."""
        precision, inputs = self.ops.precision, self._by_example(x)
        # All heads read the same inputs, so an example takes one matmul.
        asked = self._qk(attention, x[:, asking]).reshape(self.batch, -1, self.coordinates)
        scores = precision.matmul("bqi,bki->bqk", asked, inputs, wide=True)
        by_head = scores.reshape(self.batch, self.heads, self.queries, self.keys)
        scaled = by_head * (self.width // self.heads) ** -0.5
        pattern = jax.nn.softmax(jnp.where(attention_mask.T[:, None], scaled, MASK_VALUE))
        mixed = precision.matmul("bqk,bki->bqi", pattern.reshape(scores.shape), inputs)
        return self._ov(attention, mixed.reshape(self.batch, self.heads, -1, self.coordinates))

    def _qk(self, attention: Params, x: Array) -> Float[Array, "batch head query coordinate"]:
        """The keys' bias adds the same to all of a query's scores, and so drops out."""
        matmul, query = self.ops.precision.matmul, attention["query"]
        key = self._split(attention["key"]["kernel"])
        if self._factored:
            queries = self.ops.dense(query, x).reshape(self.heads, -1, self.queries * self.batch)
            asked = matmul("hct,ihc->hti", queries, key)
            return asked.reshape(self.heads, self.queries, self.batch, -1).transpose(2, 0, 1, 3)
        with_bias = self._split(jnp.vstack([query["kernel"], query["bias"]]))
        qk = matmul("jhc,ihc->hji", with_bias, key, wide=True)
        qk = qk.swapaxes(0, 1).reshape(len(with_bias), -1)
        asked = self.ops.dense({"kernel": qk[:-1], "bias": qk[-1]}, x)
        return asked.reshape(self.heads, -1, self.queries, self.batch).transpose(3, 0, 2, 1)

    def _ov(self, attention: Params, mixed: Float[Array, "batch head query coordinate"]) -> Array:
        """The values' bias passes whole, since a pattern sums to one."""
        matmul, output = self.ops.precision.matmul, attention["output"]
        value = self._split(attention["value"]["kernel"])
        passed = jnp.matmul(attention["value"]["bias"], output["kernel"], precision="highest")
        if self._factored:
            by_head = mixed.transpose(1, 2, 0, 3).reshape(self.heads, -1, self.coordinates)
            kernel, x = output["kernel"], matmul("ihc,hti->hct", value, by_head)
        else:
            by_head = output["kernel"].reshape(self.heads, -1, self.width)
            kernel = matmul("ihc,hco->hio", value, by_head, wide=True)
            x = mixed.transpose(1, 3, 2, 0)
        dense = {"kernel": kernel.reshape(-1, self.width), "bias": output["bias"] + passed}
        return self.ops.dense(dense, x.reshape(-1, self.queries, self.batch))

    def _by_example(self, x: Array) -> Float[Array, "batch key coordinate"]:
        if self.ops.precision.platform != "cpu":
            return x.T
        # A position at a time stays in the cache.
        return jax.lax.map(jnp.transpose, x.swapaxes(0, 1)).swapaxes(0, 1)

    def _split(self, kernel: Array) -> Float[Array, "input head channel"]:
        return kernel.reshape(len(kernel), self.heads, -1)

    @property
    def _factored(self) -> bool:
        return self._factored_cost <= self._multiplied_cost

    @property
    def _multiplied_cost(self) -> float:
        """With each circuit's two matrices multiplied out, once for the batch."""
        uses = self.queries * self.heads + self.width / self.batch
        return uses * self.coordinates * (self.coordinates + self.width)

    @property
    def _factored_cost(self) -> int:
        """With one applied after the other."""
        return self.queries * self.width * (3 * self.coordinates + self.width)
