"""The model interface."""

import flax.linen as nn

from arithjax.config.components import Component
from arithjax.config.fields import implied
from arithjax.errors import InputError
from arithjax.models.layout import Layout, single_stack
from arithjax.tasks.tokens import TokenSpec


class Model(Component):
    """A network of your own. Subclass it with a `name` and `module`.

    A subclass is a frozen dataclass: its annotated fields become settings under `model.`.

    Example:
      >>> import flax.linen as nn
      >>> class Table(nn.Module):
      ...     vocab_size: int
      ...     @nn.compact
      ...     def __call__(self, tokens, hooks):
      ...         x = hooks("embedding", nn.Embed(self.vocab_size, 8)(tokens))
      ...         return nn.Dense(self.vocab_size)(x)
      >>> class Bigram(arithjax.Model):
      ...     name = "bigram"
      ...     def module(self, vocab_size, length, causal):
      ...         return Table(vocab_size)
      >>> config = arithjax.preset("c2:ar,tiny", {"model.name": "bigram"})
      >>> arithjax.train(config, "runs/bigram").activation_names
      ('embedding', 'logits')
    """

    kind = "model"

    init_scale: float = implied(1.0, 0, 1e6)

    def module(self, vocab_size: int, length: int, causal: bool) -> nn.Module:
        """The network, as a linen module.

        Args:
          vocab_size: how many tokens there are.
          length: the positions in a sequence.
          causal: whether a position must not see later ones.

        Returns:
          A module that is called as `(tokens, hooks)`, with tokens (batch, position), and gives
          logits (batch, position, vocab). It names an activation (batch, position, ...) by
          `x = hooks("name", x)`. If it has an argument `padding_mask`, which is false at padding,
          or `position_ids`, it is given those too, as (batch, position).
        """
        raise InputError(f"The model {self.name!r} must define module().")

    def layout(self, spec: TokenSpec, causal: bool) -> Layout:
        return single_stack(spec, causal)
