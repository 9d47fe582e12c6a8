"""The laws that every number obeys, as checks of any component. docs/laws.md states them."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from arithjax.config.components import Component
from arithjax.config.fields import coerce, normalize_name
from arithjax.decoders import Decoder
from arithjax.errors import ArithjaxError, InputError, NotEnoughData, unknown
from arithjax.laws import of_analyses, of_answers, of_training
from arithjax.laws.cases import Broken, Case, Check, Refused, cases_for
from arithjax.toolkit.base import Analysis

__all__ = ["check_laws"]

LAWS = (
    "order",
    "padding",
    "symmetry",
    "null_edit",
    "null_model",
    "no_leak",
    "same_config",
    "round_trip",
    "ownership",
    "freshness",
    "no_loss",
)

_BY_KIND: dict[str, dict[str, Check]] = {
    "analysis": of_analyses.CHECKS,
    "task": of_answers.CHECKS | of_training.CHECKS | of_training.OF_TASKS,
    "model": of_answers.CHECKS | of_training.CHECKS,
    "objective": of_answers.CHECKS | of_training.CHECKS,
    "decoder": {law: of_answers.CHECKS[law] for law in ("order", "padding", "null_edit")},
    "optimizer": of_training.CHECKS,
}


class Outcome(NamedTuple):
    """`outcome` is "holds", "broken", "refused" or "does not apply". `why` explains it."""

    component: str
    law: str
    case: str
    outcome: str
    why: str = ""


def check_laws(
    *components: Any,
    laws: str | Sequence[str] = (),
    cases: str | Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Holds components of your own to the laws that ours obey, on tiny runs that it then deletes.

    Args:
      *components: analyses, decoders, and up to one task, model, objective and optimizer, which
        the runs then use together. Each is a class or an instance.
      laws: some of those in docs/laws.md. By default all.
      cases: some of the runs that it lists, such as "varied_mdm". By default all.
      overrides: config values, by dotted path, for every run.

    Returns:
      A row for each component, law and case, with its `outcome`.

    Raises:
      ArithjaxError: if a law is broken, saying which and by how much; or if nothing could be
        checked, since training was refused.

    Example:
      >>> class Norm(arithjax.Analysis):
      ...     name = "norm"
      ...     def measure(self, run, step):
      ...         final = run.activations(run.held_out, "final", step, digit=1)["final"]
      ...         return {"seed": run.seeds, "metric": "norm", "value": abs(final).mean((1, 2))}
      >>> arithjax.check_laws(Norm, laws="order", cases="modular_ar").outcome.tolist()
      ['holds']
    """
    for component in components:
        if not issubclass(_class_of(component), Component) or component.kind not in _BY_KIND:
            raise InputError(f"check_laws takes a {', a '.join(_BY_KIND)}; not {component!r}.")
    if not components:
        raise InputError("Give check_laws at least one component.")
    chosen = _chosen(laws, LAWS, "law")
    trained = [x for x in components if x.kind not in (Analysis.kind, Decoder.kind)]
    with tempfile.TemporaryDirectory() as folder:
        known = cases_for(Path(folder), trained, overrides or {})
        used = [known[name] for name in _chosen(cases, list(known), "case")]
        found = [x for component in components for x in outcomes(component, chosen, used)]
    if broken := [x for x in found if x.outcome == "broken"]:
        lines = (f"{x.component} breaks {x.law} on {x.case}: {x.why}" for x in broken)
        raise ArithjaxError("\n".join(lines))
    held = {x.component for x in found if x.outcome == "holds"}
    for x in (x for x in found if x.outcome == "refused" and x.component not in held):
        raise ArithjaxError(f"No law could be checked for {x.component}. On {x.case}: {x.why}")
    return pd.DataFrame(found, columns=list(Outcome._fields))


def outcomes(component: Any, laws: Sequence[str], cases: Sequence[Case]) -> Iterator[Outcome]:
    checks = _BY_KIND[component.kind]
    for law in (law for law in laws if law in checks):
        for case in cases:
            try:
                checks[law](case, component)
            except Broken as error:
                yield Outcome(component.name, law, case.name, "broken", str(error))
            except NotEnoughData as error:
                outcome = "refused" if isinstance(error, Refused) else "does not apply"
                yield Outcome(component.name, law, case.name, outcome, str(error))
            else:
                yield Outcome(component.name, law, case.name, "holds")
                # Training costs the most, and these laws do not depend on the layout.
                if checks[law] in _ONCE:
                    break


_ONCE = (*of_training.CHECKS.values(), *of_training.OF_TASKS.values(), *of_analyses.OF_COMMANDS)


def _class_of(component: Any) -> type:
    return component if isinstance(component, type) else type(component)


def _chosen(asked: str | Sequence[str], known: Sequence[str], kind: str) -> list[str]:
    names = [normalize_name(name) for name in coerce(asked, tuple[str, ...], f"{kind}s")]
    for name in set(names) - set(known):
        raise unknown(kind, name, known)
    return names or list(known)
