"""The analyses that arithjax ships, and their options. Each one's work is in a module of its own,
which is imported only when it is used, so that `--help` need not wait for jax."""

import functools
import importlib
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from arithjax.analysis.base import POSITIVE, SHARE, SIGNED_SHARE, Analysis
from arithjax.config.fields import Unchecked, bounded
from arithjax.config.groups import MAX_SET_SIZE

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
    "heads_like": "another run, whose numbering of heads to take",
    "key_share": "the share of power above which a frequency is key (default: by the spectrum)",
}


_OF_HEADS = {"head_match*": SIGNED_SHARE}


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
    heads_like: Unchecked | None = None


class Accuracy(Shipped, WithSize, WithFeatures):
    """exact match by decoder and feature"""

    name = "accuracy"
    bounds: ClassVar = {"trained_on": POSITIVE, "*": SHARE}
    held_out = ("exact_match", "exact_match_by_*", "*_overall", "digit_accuracy", "*_baseline*")
    chance: ClassVar = {"exact_match": 0}

    decoders: tuple[str, ...] = ()


class Thresholds(Shipped):
    """steps to reach an accuracy"""

    name, takes_problems = "thresholds", False
    bounds: ClassVar = {"steps": POSITIVE, "never_reached": SHARE}

    thresholds: tuple[float, ...] = bounded((0.7, 0.9), 0, 1)


class Failures(Shipped, AtDigit, WithSize):
    """carry-state failures at a digit"""

    name, task = "failures", "addition"
    bounds: ClassVar = {"*_rate*": SHARE, "*_share": SHARE, "*": POSITIVE}
    chance: ClassVar = {"failure_rate": 0.9}


class Geometry(Shipped, OfVectors, WithFeatures):
    """S_center and S_within by group"""

    name = "geometry"
    bounds: ClassVar = {"*": SIGNED_SHARE}


class SvmDecoding(Shipped, OfVectors):
    """linear decoding around the MLP"""

    name = "svm_decoding"
    bounds: ClassVar = {"*": SHARE}


class Alignment(Shipped, OfVectors, WithContrast):
    """linear alignment"""

    name = "alignment"
    bounds: ClassVar = {"groups_used": POSITIVE, "*": SHARE}
    chance: ClassVar = {"linear_alignment": "untrained_linear_alignment"}


class GaussianTheory(Shipped, OfVectors, WithContrast):
    """Theorem 6.2 on the model"""

    name, module = "gaussian_theory", "gaussian"
    bounds: ClassVar = {"*": SHARE}


class Steering(Shipped, AtSite, WithSize):
    """moving along the carry direction"""

    name, task = "steering", "addition"
    bounds: ClassVar = {"*": SHARE}
    held_out = ("flip_rate", "random_flip_rate")
    chance: ClassVar = {"flip_rate": "random_flip_rate"}


class Probes(Shipped, OfVectors, WithFeatures, WithSize):
    """logistic probes by layer"""

    name = "probes"
    bounds: ClassVar = {"*": SHARE}
    chance: ClassVar = {"accuracy": "untrained_accuracy"}


class Erasure(Shipped, WithContrast, WithSize):
    """accuracy without a probe's direction"""

    name = "erasure"
    bounds: ClassVar = {"*drop": SIGNED_SHARE, "*": SHARE}
    held_out = ("exact_match", "random_exact_match")
    chance: ClassVar = {"drop": 0}


class Representation(Shipped, OfVectors, WithSize):
    """participation ratio and drift"""

    name = "representation"
    bounds: ClassVar = {"participation_ratio": (1, math.inf), "checkpoint_cosine": SIGNED_SHARE}


class Predictability(Shipped):
    """local predictability by branch"""

    name, task = "predictability", "collatz"
    bounds: ClassVar = {"entropy_bits": POSITIVE}
    takes_problems = False


class Patching(Shipped, OfHeads, WithContrast, WithSize):
    """activation patching by layer, head and position"""

    name, unprinted = "patching", ("own_head", "effect")
    bounds: ClassVar = _OF_HEADS | {"one_head_suffices": SHARE, "*pairs": POSITIVE}

    corrupted: Unchecked | None = None
    method: Literal["exact", "attribution"] = "exact"


class Attribution(Shipped, OfHeads, AtDigit, WithSize):
    """direct shares of a logit, and the logit lens"""

    name = "attribution"
    bounds: ClassVar = _OF_HEADS | {"lens_accuracy": SHARE}
    held_out = ("logit", "lens_*")


class Attention(Shipped, OfHeads, AtSite, WithSize):
    """labelled attention patterns"""

    name, unprinted = "attention", ("own_head", "attention")
    bounds: ClassVar = _OF_HEADS | {"attention": SHARE}


class Similarity(Shipped, OfHeads, AtSite, WithSize):
    """linear CKA between seeds and checkpoints"""

    name, unprinted = "similarity", ("own_head", "cka")
    bounds: ClassVar = _OF_HEADS | {"*cka*": SIGNED_SHARE}
    pairwise = ("cka_between_seeds",)
    chance: ClassVar = {"shuffled_cka": 0}


class Fourier(Shipped):
    """key frequencies, restricted and excluded loss"""

    name, task, takes_problems = "fourier", ("modular", "modular_addition"), False
    unprinted = ("power_share", "key_frequency")
    bounds: ClassVar = {"power_share": SHARE, "explained_variance": SHARE, "*": POSITIVE}
    held_out = ("held_out_loss",)
    chance: ClassVar = {"key_frequencies": 0, "explained_variance": 0}

    key_share: float | None = bounded(None, 0, 1)
