"""The analyses' names and options. Nothing here imports jax, so `--help` can list them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from arithjax.config.fields import bounded
from arithjax.config.schema import MAX_SET_SIZE


@dataclass(frozen=True)
class Options:
    step: tuple[str, ...] = ()
    digit: int | None = bounded(None, 1, 256)
    decoders: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    contrast: str | None = None
    site: str | None = None
    mdm_input: Literal["masked", "others_visible"] = "masked"
    size: int | None = bounded(None, 1, MAX_SET_SIZE)
    thresholds: tuple[float, ...] = bounded((0.7, 0.9), 0, 1)


HELP = {
    "step": "checkpoint steps, or 'all' (default: the last)",
    "digit": "the answer digit, 1 being the ones digit (default: 2)",
    "decoders": "decoding orders (default: all that the run has)",
    "features": "the task's features to split by, group by or probe for",
    "contrast": "the two-valued feature whose direction is taken (default: the task's)",
    "site": "the activation to read or edit",
    "mdm_input": "masked (default) or others_visible: what MDM sees of the other answer digits",
    "size": "how many test problems to use",
    "thresholds": "the accuracies to reach (default: 0.7,0.9)",
}


class Entry(NamedTuple):
    """`options` are those that it reads besides `step`; `task` is the one task that it is for."""

    module: str
    summary: str
    options: tuple[str, ...]
    task: str | None = None


_REPRESENTATION = ("digit", "site", "mdm_input")

ANALYSES = {
    "accuracy": Entry(
        "accuracy", "exact match by decoder and feature", ("decoders", "features", "size")
    ),
    "thresholds": Entry("thresholds", "steps to reach an accuracy", ("thresholds",)),
    "failures": Entry("failures", "carry-state failures at a digit", ("digit", "size"), "addition"),
    "geometry": Entry("geometry", "S_center and S_within by group", (*_REPRESENTATION, "features")),
    "svm_decoding": Entry("svm_decoding", "linear decoding around the MLP", _REPRESENTATION),
    "alignment": Entry("alignment", "linear alignment", (*_REPRESENTATION, "contrast")),
    "gaussian_theory": Entry(
        "gaussian", "Theorem 6.2 on the model", (*_REPRESENTATION, "contrast")
    ),
    "steering": Entry(
        "steering", "moving along the carry direction", ("digit", "site", "size"), "addition"
    ),
    "probes": Entry("probes", "logistic probes by layer", (*_REPRESENTATION, "features", "size")),
    "erasure": Entry(
        "erasure", "accuracy without a probe's direction", ("digit", "site", "contrast", "size")
    ),
    "representation": Entry(
        "representation", "participation ratio and drift", (*_REPRESENTATION, "size")
    ),
    "predictability": Entry("predictability", "local predictability by branch", (), "collatz"),
}
