"""Gives runs that will be set side by side, as in a sweep or a study, one amount of evaluation."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from arithjax.config import Config
from arithjax.storage import RunDirectory


def evaluated_alike(configs: Sequence[Config], workdirs: Sequence[Path]) -> list[Config]:
    """Returns the configs with one value for each `eval` setting that they leave open.

    That is the amount which the costliest can afford. Runs that have begun keep their own, and
    the others then follow them.
    """
    directories = [RunDirectory(workdir) for workdir in workdirs]
    alike = list(configs)
    for name, cheapest in ("size", min), ("every", max):
        left_open = [i for i, config in enumerate(alike) if getattr(config.eval, name) is None]
        begun = [i for i in left_open if directories[i].exists]
        new = sorted(set(left_open) - set(begun))
        if not new:
            continue
        resolved = [directories[i].resolve_data(alike[i]) for i in begun or new]
        value = cheapest(getattr(config.eval, name) for config in resolved)
        for i in new:
            amount = dataclasses.replace(alike[i].eval, **{name: value})
            alike[i] = dataclasses.replace(alike[i], eval=amount)
    return alike
