"""The transformer's settings. docs/configuration.md describes them."""

import copy
from dataclasses import dataclass, fields
from typing import Any, Literal

from arithjax.config.fields import bounded, implied
from arithjax.errors import InputError
from arithjax.models.model import Model


@dataclass(frozen=True)
class DecoderShape:
    """Where the decoder differs from the encoder."""

    n_layers: int | None = bounded(None, 1, 64)
    d_model: int | None = bounded(None, 2, 8192)
    n_heads: int | None = bounded(None, 1, 256)
    d_mlp: int | None = bounded(None, 0, 65536)


class TransformerSettings(Model):
    architecture: Literal["single_stack", "encoder_decoder"] = "single_stack"
    n_layers: int = bounded(1, 1, 64)
    d_model: int = bounded(256, 2, 8192)
    n_heads: int = bounded(2, 1, 256)
    d_mlp: int = bounded(512, 0, 65536)
    decoder: DecoderShape = DecoderShape()
    activation: Literal["relu", "gelu", "silu"] = implied("relu")
    norm: Literal["pre", "post", "none"] = "pre"
    positions: Literal["learned", "sinusoidal", "rotary", "none", "coupled", "abacus"] = "learned"
    max_length: int | None = bounded(None, 1, 4096)
    eoi_at_start: bool = implied(False)
    initializer: Literal["transformer_lens", "xavier"] = "transformer_lens"
    norm_type: Literal["layer", "rms"] = implied("layer")
    biases: bool = implied(True)
    gated_mlp: bool = implied(False)
    tie_embeddings: bool = implied(False)
    loops: int = implied(1, 1, 64)
    dropout: float = implied(0.0, 0, 0.99)

    def __post_init__(self) -> None:
        for prefix, stack in ("model", self), ("model.decoder", self.of_decoder):
            if stack.d_model % stack.n_heads:
                raise InputError(
                    f"{prefix}.n_heads ({stack.n_heads}) must divide "
                    f"{prefix}.d_model ({stack.d_model})."
                )
            if self.positions == "rotary" and stack.d_model // stack.n_heads % 2:
                raise InputError(
                    f"model.positions=rotary turns pairs of channels, so {prefix}.d_model / "
                    f"{prefix}.n_heads must be even."
                )
        if self.architecture == "single_stack" and self.decoder != DecoderShape():
            raise InputError("model.decoder is only for model.architecture=encoder_decoder.")
        if self.architecture != "single_stack" and self.takes_ids:
            raise InputError(f"model.positions={self.positions} needs a single_stack architecture.")

    @property
    def takes_ids(self) -> bool:
        """Whether the task supplies the position ids."""
        return self.positions in ("coupled", "abacus")

    @property
    def of_decoder(self) -> Any:
        """These settings, with the sizes of the stack that gives the logits."""
        own = copy.copy(self)
        vars(own).update({name: x for name, x in vars(self.decoder).items() if x is not None})
        return own

    @property
    def layer_sequence(self) -> list[tuple[str, str]]:
        """Each layer that is applied, in turn: its weights' name, and its activations' prefix."""
        passes = [f"pass_{n}." for n in range(self.loops)] if self.loops > 1 else [""]
        names = [f"layer_{index}" for index in range(self.n_layers)]
        return [(name, f"{one}{name}.") for one in passes for name in names]


# These decide which weights there are and how they train, and so a graft may change them.
_FREE_IN_A_GRAFT = (
    *("n_layers", "d_model", "n_heads", "d_mlp", "decoder", "max_length", "tie_embeddings"),
    *("loops", "initializer", "init_scale", "dropout"),
)
SETTINGS_OF_MEANING = [
    x.name for x in fields(TransformerSettings) if x.name not in _FREE_IN_A_GRAFT
]
