"""Optimizers: optax transformations, and how their state is saved."""

from arithjax.optimizers.base import Optimizer
from arithjax.optimizers.shipped import Adam, AdamW, Muon, Sgd

__all__ = ["Adam", "AdamW", "Muon", "Optimizer", "Sgd"]
