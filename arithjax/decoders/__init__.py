"""Decoders for masked diffusion: which positions each forward pass reveals."""

from arithjax.decoders.base import Decoder
from arithjax.decoders.naming import GREEDY, is_bare, label, listed, spelled
from arithjax.decoders.shipped import (
    NAMES,
    ORDERS,
    Blocks,
    Confidence,
    Entropy,
    EntropyBound,
    LeftToRight,
    Margin,
    Random,
    Remasking,
    RightToLeft,
    Threshold,
)
from arithjax.decoders.state import Proposal, State

__all__ = [
    "GREEDY",
    "NAMES",
    "ORDERS",
    "Blocks",
    "Confidence",
    "Decoder",
    "Entropy",
    "EntropyBound",
    "LeftToRight",
    "Margin",
    "Proposal",
    "Random",
    "Remasking",
    "RightToLeft",
    "State",
    "Threshold",
    "is_bare",
    "label",
    "listed",
    "spelled",
]
