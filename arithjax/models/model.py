"""The model interface, and the transformer that arithjax ships."""

import flax.linen as nn

from arithjax.config.schema import ModelConfig, TransformerConfig
from arithjax.errors import InputError
from arithjax.models.layout import Layout, Seq2Seq, single_stack
from arithjax.models.precision import FLOAT32, Precision
from arithjax.models.transformer import EncoderDecoder, Stack
from arithjax.tasks.format import Format


class Model(ModelConfig):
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

    def layout(self, form: Format, causal: bool) -> Layout:
        return single_stack(form, causal)


class Transformer(TransformerConfig, Model):
    name = "transformer"

    def module(
        self, vocab_size: int, length: int, causal: bool, precision: Precision = FLOAT32
    ) -> nn.Module:
        if (self.max_length or length) < length and not self.takes_ids:
            raise InputError(f"model.max_length must be at least {length} for this task.")
        if self.architecture == "encoder_decoder":
            return EncoderDecoder(self, precision, vocab_size)
        return Stack(self, self.shape, precision, vocab_size, causal)

    def layout(self, form: Format, causal: bool) -> Layout:
        if self.architecture == "single_stack":
            return single_stack(form, causal)
        if not causal:
            raise InputError(
                "An objective that is not causal, such as objective.name=mdm, needs "
                "model.architecture=single_stack, not encoder_decoder."
            )
        return Seq2Seq(form)
