"""Faster forms of the transformer's function, and the one function that picks among them."""

from arithjax.models.hooks import Hooks
from arithjax.models.kernels.base import Kernel, Plan, Prompt, Reader
from arithjax.models.kernels.general import General
from arithjax.models.kernels.table_accelerator import AcceleratorTable
from arithjax.models.kernels.table_cpu import CpuTable
from arithjax.models.layout import Layout
from arithjax.models.precision import Precision
from arithjax.models.transformer import Transformer

__all__ = ["Kernel", "Plan", "Prompt", "Reader", "pick"]


def pick(
    model: Transformer, layout: Layout, precision: Precision, plan: Plan, hooks: Hooks
) -> Kernel | None:
    """The fastest kernel that computes `model`, or None if only the Flax model does."""
    # A kernel is another form of our attention.
    if type(model).attention is not Transformer.attention:
        return None
    for kind in CpuTable if precision.platform == "cpu" else AcceleratorTable, General:
        if kind.computes(model) and kind.takes(layout):
            kernel = kind(model, layout, precision, plan)
            if kernel.supports(hooks) and kernel.pays_off():
                return kernel
    return None
