"""The analyses that arithjax ships, and their options. Each one's work is in a module of its own,
which is imported only when it is used, so that `--help` need not wait for jax."""

import functools
import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from arithjax.analysis.base import Analysis
from arithjax.config.fields import Unchecked, bounded
from arithjax.config.schema import MAX_SET_SIZE

if TYPE_CHECKING:
    from arithjax.run import Run

HELP = {
    "step": "checkpoint steps, or 'all' (default: the last)",
    "problems": "a file of problems to use in place of the run's own",
    "digit": "the answer digit, 1 being the ones digit (default: 2)",
    "decoders": "decoding orders (default: all that the run has)",
    "features": "the task's features to split by, group by or probe for",
    "contrast": "the two-valued feature whose direction is taken (default: the task's)",
    "site": "the activation to read or edit",
    "mdm_input": "masked (default) or others_visible: what MDM sees of the other answer digits",
    "size": "how many test problems to use",
    "thresholds": "the accuracies to reach (default: 0.7,0.9)",
    "corrupted": "for patching, a file with a corrupted problem for each of --problems",
    "method": "for patching, exact (default) or attribution, its linear estimate",
    "heads": "matched (default) numbers heads alike in all seeds; own keeps each seed's numbers",
    "key_share": "the share of power above which a frequency is key (default: 0.02)",
}


class Shipped(Analysis):
    module: ClassVar[str | None] = None
    # Metrics that have too many rows to print, or whose mean over seeds means nothing.
    unprinted: ClassVar[tuple[str, ...]] = ("own_head",)

    def measure(self, run: "Run", step: int) -> Any:
        work = importlib.import_module(f"{__package__}.{self.module or self.name}")
        return work.measure(self, self._samples(run), step)

    @functools.cached_property
    def _samples(self) -> Any:
        """A run's problems and features serve all of its checkpoints."""
        from arithjax.analysis.samples import Samples

        options = {k: v for k, v in vars(self).items() if k in ("digit", "size", "mdm_input")}
        return functools.cache(functools.partial(Samples, **options))


@dataclass(frozen=True)
class WithSize:
    size: int | None = bounded(None, 1, MAX_SET_SIZE)


@dataclass(frozen=True)
class WithFeatures:
    features: tuple[str, ...] = ()


@dataclass(frozen=True)
class AtDigit:
    digit: int | None = bounded(None, 1, 256)


@dataclass(frozen=True)
class AtSite(AtDigit):
    site: str | None = None


@dataclass(frozen=True)
class WithContrast(AtSite):
    contrast: str | None = None


@dataclass(frozen=True)
class OfVectors(AtSite):
    mdm_input: Literal["masked", "others_visible"] = "masked"


@dataclass(frozen=True)
class OfHeads:
    heads: Literal["matched", "own"] = "matched"


class Accuracy(Shipped, WithSize, WithFeatures):
    """exact match by decoder and feature"""

    name = "accuracy"

    decoders: tuple[str, ...] = ()


class Thresholds(Shipped):
    """steps to reach an accuracy"""

    name, takes_problems = "thresholds", False

    thresholds: tuple[float, ...] = bounded((0.7, 0.9), 0, 1)


class Failures(Shipped, AtDigit, WithSize):
    """carry-state failures at a digit"""

    name, task = "failures", "addition"


class Geometry(Shipped, OfVectors, WithFeatures):
    """S_center and S_within by group"""

    name = "geometry"


class SvmDecoding(Shipped, OfVectors):
    """linear decoding around the MLP"""

    name = "svm_decoding"


class Alignment(Shipped, OfVectors, WithContrast):
    """linear alignment"""

    name = "alignment"


class GaussianTheory(Shipped, OfVectors, WithContrast):
    """Theorem 6.2 on the model"""

    name, module = "gaussian_theory", "gaussian"


class Steering(Shipped, AtSite, WithSize):
    """moving along the carry direction"""

    name, task = "steering", "addition"


class Probes(Shipped, OfVectors, WithFeatures, WithSize):
    """logistic probes by layer"""

    name = "probes"


class Erasure(Shipped, WithContrast, WithSize):
    """accuracy without a probe's direction"""

    name = "erasure"


class Representation(Shipped, OfVectors, WithSize):
    """participation ratio and drift"""

    name = "representation"


class Predictability(Shipped):
    """local predictability by branch"""

    name, task = "predictability", "collatz"
    takes_problems = False


class Patching(Shipped, OfHeads, WithContrast, WithSize):
    """activation patching by layer, head and position"""

    name, unprinted = "patching", ("own_head", "effect")

    corrupted: Unchecked | None = None
    method: Literal["exact", "attribution"] = "exact"


class Attribution(Shipped, OfHeads, AtDigit, WithSize):
    """direct shares of a logit, and the logit lens"""

    name = "attribution"


class Attention(Shipped, OfHeads, AtSite, WithSize):
    """labelled attention patterns"""

    name, unprinted = "attention", ("own_head", "attention")


class Similarity(Shipped, AtSite, WithSize):
    """linear CKA between seeds and checkpoints"""

    name, unprinted = "similarity", ("own_head", "cka")


class Fourier(Shipped):
    """key frequencies, restricted and excluded loss"""

    name, task, takes_problems = "fourier", ("modular", "modular_addition"), False
    unprinted = ("power_share", "key_frequency")

    key_share: float = bounded(0.02, 0, 1)
