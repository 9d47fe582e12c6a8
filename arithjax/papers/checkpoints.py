"""Keeps a study's runs from saving checkpoints that the study never reads."""

from collections.abc import Sequence
from dataclasses import replace

from arithjax.studies import Condition

_FIRST_AND_LAST = {"checkpoint": {"per_decade": 0, "every": None, "steps": ()}}


def keeping_what_is_read(conditions: Sequence[Condition]) -> list[Condition]:
    """Returns the conditions, with only a first and a last checkpoint for each run that no
    analysis and no graft reads at an earlier step."""
    rewound = {one.source for one in conditions if one.source and _copies_an_earlier_step(one)}
    return [
        one if one.name in rewound or _is_analysed_earlier(one) else _with_first_and_last(one)
        for one in conditions
    ]


def _copies_an_earlier_step(condition: Condition) -> bool:
    return any("@" in entry for entry in condition.config().init.copy)


def _is_analysed_earlier(condition: Condition) -> bool:
    # A function is given the last step.
    return any(
        "step" in options for options in condition.analyses.values() if not callable(options)
    )


def _with_first_and_last(condition: Condition) -> Condition:
    others = {
        path: value
        for path, value in condition.overrides.items()
        if not path.startswith("checkpoint")
    }
    return replace(condition, overrides=others | _FIRST_AND_LAST)
