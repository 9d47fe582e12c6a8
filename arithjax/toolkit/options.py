"""Options that several analyses share. Subclass those that yours takes."""

import functools
from collections.abc import Callable
from typing import Literal

from arithjax.config.fields import Unchecked, option
from arithjax.config.groups import MAX_SET_SIZE
from arithjax.run import Run
from arithjax.toolkit.base import Analysis
from arithjax.toolkit.samples import Samples

_OF_SAMPLES = ("problems", "part", "digit", "slot", "size", "mdm_input")


class OnProblems(Analysis):
    problems: Unchecked | None = option(None, "a file of problems to use in place of the run's own")
    part: str | None = option(None, "of a mixture, the one part whose problems are used")

    @functools.cached_property
    def samples(self) -> Callable[[Run], Samples]:
        """A run's problems and features, by these options. All of its checkpoints share them."""
        options = {name: x for name, x in vars(self).items() if name in _OF_SAMPLES}
        return functools.cache(functools.partial(Samples, **options))


class WithSize(OnProblems):
    size: int | None = option(None, "how many test problems to use", 1, MAX_SET_SIZE)


class WithFeatures(OnProblems):
    features: tuple[str, ...] = option((), "the task's features to split by, group by or probe for")


class AtPlace(OnProblems):
    digit: int | None = option(None, "the answer digit; 1 is the ones digit (default: 2)", 1, 256)
    slot: int | None = option(None, "in place of a digit, the answer's token, from 0", 0, 1024)


class AtSite(AtPlace):
    site: str | None = option(None, "the activation to read or edit")


class WithContrast(AtSite):
    contrast: str | None = option(None, "a feature with two values (default: the task's)")


class OfVectors(AtSite):
    mdm_input: Literal["masked", "others_visible"] = option(
        "masked", "masked (default) or others_visible: what MDM sees of the answer's other tokens"
    )
