"""Quantities for the training log, computed on the device."""

from arithjax.metrics.base import Measured, Metric
from arithjax.metrics.shipped import Sharpness, SlotLoss

__all__ = ["Measured", "Metric", "Sharpness", "SlotLoss"]
