"""The transformer that arithjax ships, whose parts a subclass can replace."""

import flax.linen as nn

from arithjax.errors import InputError
from arithjax.models.attention import Attention
from arithjax.models.layers import Mlp, Norm
from arithjax.models.layout import Layout, Seq2Seq, single_stack
from arithjax.models.ops import Ops
from arithjax.models.parts import Parts
from arithjax.models.precision import PLAIN, Precision
from arithjax.models.settings import TransformerSettings
from arithjax.models.stacks import EncoderDecoder, Stack
from arithjax.tasks.tokens import TokenSpec


class Transformer(TransformerSettings):
    """The built-in model. A subclass with a `name` keeps every `model.*` setting, and may replace
    `mlp`, `normalization` or `attention`.

    Each of those gives a linen module that is called as `(x, hooks)`, or as `(x)`. An MLP or a
    norm must treat each row of `x` (..., d_model) on its own, and so keeps the fast kernels.

    Example:
      >>> import flax.linen as nn
      >>> class Product(nn.Module):
      ...     width: int
      ...     @nn.compact
      ...     def __call__(self, x, hooks):
      ...         units = hooks("mlp_units", nn.Dense(self.width)(x) * nn.Dense(self.width)(x))
      ...         return nn.Dense(x.shape[-1])(units)
      >>> class Bilinear(arithjax.Transformer):
      ...     name = "bilinear"
      ...     def mlp(self):
      ...         return Product(self.d_mlp)
      >>> config = arithjax.preset("c2:ar,tiny", {"model.name": "bilinear"})
      >>> arithjax.train(config, "runs/bilinear").activation_names[-5:-2]
      ('layer_0.mlp_units', 'layer_0.mlp_output', 'layer_0.post_mlp')
    """

    name = "transformer"

    def mlp(self) -> nn.Module:
        """Every layer's MLP. Its result is named `mlp_output`."""
        return Mlp(self)

    def normalization(self) -> nn.Module:
        """Every norm, wherever `model.norm` puts them."""
        return Norm(self)

    def attention(self) -> nn.Module:
        """Every layer's self-attention, on `x` (batch, position, d_model). If it has an argument
        `mask`, it is given (batch, query, key), which is true where a query may see a key. Its
        result is named `attention_output`."""
        return Attention(self)

    def parts(self, ops: Ops) -> Parts:
        return Parts(self, ops, self.mlp(), self.normalization(), self.attention())

    def module(
        self, vocab_size: int, length: int, causal: bool, precision: Precision = PLAIN
    ) -> nn.Module:
        if (self.max_length or length) < length and not self.takes_ids:
            raise InputError(f"model.max_length must be at least {length} for this task.")
        parts = self.parts(Ops(precision))
        if self.architecture == "encoder_decoder":
            return EncoderDecoder(parts, self.of_decoder.parts(Ops(precision)), vocab_size)
        return Stack(parts, vocab_size, causal)

    def layout(self, spec: TokenSpec, causal: bool) -> Layout:
        if self.architecture == "single_stack":
            return single_stack(spec, causal)
        if not causal:
            raise InputError(
                "An objective that is not causal, such as objective.name=mdm, needs "
                "model.architecture=single_stack, not encoder_decoder."
            )
        return Seq2Seq(spec)
